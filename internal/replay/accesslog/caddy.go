package accesslog

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// readCaddyJSON reads what Caddy writes unless it runs in a terminal:
//
//	{"ts":TIME,"logger":LOGGER,"request":{"client_ip":CLIENT,"method":METHOD,"uri":URI,"headers":{NAME:[VALUE]}}}
func readCaddyJSON(text string, entry *draft) error {
	if text[0] != '{' || !strings.Contains(text, `"http.`) || !gjson.Get(text, "request").IsObject() {
		return errOtherFormat
	}
	return readCaddy(gjson.Get(text, "ts").String(), gjson.Get(text, "logger").Str, text, entry)
}

// readCaddyConsole reads what Caddy writes in a terminal, where tabs separate the fields:
//
//	TIME LEVEL LOGGER MESSAGE {"request": {...}}
func readCaddyConsole(text string, entry *draft) error {
	fields := strings.Split(text, "\t")
	if len(fields) != 5 || !strings.HasPrefix(fields[4], "{") {
		return errOtherFormat
	}
	return readCaddy(fields[0], fields[2], fields[4], entry)
}

func readCaddy(stamp, logger, object string, entry *draft) error {
	// The error log repeats the requests that failed.
	if !strings.HasPrefix(logger, "http.log.access") {
		return errNoRequest
	}
	if !gjson.Valid(object) {
		return errJSON
	}
	request := gjson.Get(object, "request").Map()
	entry.setTime(stamp)
	entry.setMethod(request["method"].Str)
	entry.setTarget(request["uri"].Str)
	entry.setHeader("Host", request["host"].Str)
	for name, values := range request["headers"].ForEach {
		value := values.Get("0").Str
		if name.Str == "X-Forwarded-For" {
			value = joined(values)
		}
		entry.setHeader(name.Str, value)
	}
	// Only client_ip looks past Caddy's trusted proxies. Older versions lack it.
	entry.setClient(cmp.Or(request["client_ip"].Str, request["remote_ip"].Str, request["remote_addr"].Str))
	return nil
}

func joined(values gjson.Result) string {
	var texts []string
	for _, value := range values.Array() {
		texts = append(texts, value.Str)
	}
	return strings.Join(texts, ",")
}
