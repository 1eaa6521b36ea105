package rig

import (
	"bytes"
	"net"
	"sync/atomic"
	"time"
)

// Proxy stands before a server and can delay, hold or lose its replies.
type Proxy struct {
	Addr   string
	doomed atomic.Pointer[string]
	// LoseRequest makes LoseReplyTo drop the request as well.
	LoseRequest atomic.Bool
	// Delay is how long each reply takes, in nanoseconds.
	Delay atomic.Int64
	hold  atomic.Pointer[hold]
}

type hold struct {
	text    string
	resumed chan struct{}
}

// HoldReplyTo passes the next request that holds the text on, and keeps its reply back until resume is called.
func (p *Proxy) HoldReplyTo(text string) (resume func()) {
	h := &hold{text, make(chan struct{})}
	p.hold.Store(h)
	return func() { close(h.resumed) }
}

// LoseReplyTo passes the next request that holds the text on, and drops the connection in place of its reply.
func (p *Proxy) LoseReplyTo(text string) { p.doomed.Store(&text) }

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
	var lose atomic.Bool
	var held atomic.Pointer[hold]
	go relay(client, server, func(request []byte) bool {
		if h := p.hold.Load(); h != nil && bytes.Contains(request, []byte(h.text)) && p.hold.CompareAndSwap(h, nil) {
			held.Store(h)
		}
		if text := p.doomed.Load(); text != nil && bytes.Contains(request, []byte(*text)) && p.doomed.CompareAndSwap(text, nil) {
			lose.Store(true)
		}
		return !lose.Load() || !p.LoseRequest.Load()
	})
	relay(server, client, func([]byte) bool {
		if h := held.Load(); h != nil {
			<-h.resumed
		}
		time.Sleep(time.Duration(p.Delay.Load()))
		return !lose.Load()
	})
}

func relay(from, to net.Conn, passes func([]byte) bool) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || !passes(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
