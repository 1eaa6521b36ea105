---@meta
-- The part of HAProxy's Lua API that ratelimit.lua uses. Only the type checker reads this file.

---@alias HeaderValues table<integer, string>
---@alias Headers table<string, HeaderValues?>

---@class Answer
---@field status integer
---@field headers Headers
---@field body string

---@class HTTPClient
---@field get fun(self: HTTPClient, request: {url: string, headers: Headers}): Answer

---@class Reply
---@field add_header fun(self: Reply, name: string, value: string)

---@class HTTP
---@field req_get_headers fun(self: HTTP): Headers
---@field req_set_header fun(self: HTTP, name: string, value: string)
---@field res_set_header fun(self: HTTP, name: string, value: string)

---@class StringFetches
---@field method fun(self: StringFetches): string
---@field pathq fun(self: StringFetches): string
---@field src fun(self: StringFetches): string

---@class Transaction
---@field http HTTP
---@field sf StringFetches
---@field done fun(self: Transaction, reply: Reply)
---@field get_priv fun(self: Transaction): Headers?
---@field reply fun(self: Transaction, reply: {status: integer, body: string}): Reply
---@field set_priv fun(self: Transaction, headers: Headers)
---@field set_var fun(self: Transaction, name: string, value: string)

---@class Core
---@field httpclient fun(): HTTPClient
---@field register_action fun(name: string, rule_sets: string[], action: fun(txn: Transaction, ...: string), arguments: integer)
core = {}
