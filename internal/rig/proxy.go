package rig

import (
	"io"
	"net"
	"sync/atomic"
)

// Proxy stands before a server and can lose its replies.
type Proxy struct {
	Addr string
	// LoseReplies is how many of the next replies are swallowed, each with its connection.
	LoseReplies atomic.Int64
}

// StartProxy forwards to target.
func StartProxy(t T, target string) *Proxy {
	p := &Proxy{Addr: Addr(t)}
	listener, err := net.Listen("tcp", p.Addr)
	Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.forward(client, target)
		}
	}()
	return p
}

func (p *Proxy) forward(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	for reply := make([]byte, 64<<10); ; {
		n, err := server.Read(reply)
		if left := p.LoseReplies.Load(); err != nil || left > 0 && p.LoseReplies.CompareAndSwap(left, left-1) {
			return
		}
		if _, err := client.Write(reply[:n]); err != nil {
			return
		}
	}
}
