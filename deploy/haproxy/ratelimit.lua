-- Two actions for haproxy.cfg. "http-request lua.ratelimit URL" asks ratelimitd about the request,
-- and "http-response lua.ratelimit_headers" gives the client the quota headers of that answer.

-- The check has no body and is a connection of its own, so these would mislead ratelimitd.
---@type string[]
local NOT_FOR_THE_CHECK = {"connection", "content-length", "expect", "host", "te", "trailer", "transfer-encoding", "upgrade"}

---@type string[]
local FOR_THE_SERVICE = {"x-ratelimit-warning", "x-ratelimit-challenge"}

-- HAProxy numbers a header's values from 0.
---@param values HeaderValues?
---@return string
local function joined(values)
  if not values then
    return ""
  end
  return table.concat(values, ", ", 0, #values)
end

---@param name string
---@return boolean
local function is_quota_header(name)
  return name:find("^x%-ratelimit%-") ~= nil or name:find("^ratelimit") ~= nil
end

---@param txn Transaction
---@return Headers
local function describe_request(txn)
  local headers = txn.http:req_get_headers()
  headers["x-forwarded-for"] = {joined(headers["x-forwarded-for"]) .. ", " .. txn.sf:src()}
  headers["x-forwarded-host"] = {joined(headers["host"])}
  headers["x-forwarded-method"] = {txn.sf:method()}
  headers["x-forwarded-uri"] = {txn.sf:pathq()}
  -- Otherwise HAProxy would send its own name as the client's.
  headers["user-agent"] = headers["user-agent"] or {""}
  for _, name in ipairs(NOT_FOR_THE_CHECK) do
    headers[name] = nil
  end
  return headers
end

---@param txn Transaction
---@param answer Answer
local function refuse(txn, answer)
  local reply = txn:reply({status = answer.status, body = answer.body})
  for name, values in pairs(answer.headers) do
    if is_quota_header(name) or name == "retry-after" or name == "content-type" then
      reply:add_header(name, joined(values))
    end
  end
  txn:done(reply)
end

---@param txn Transaction
---@param answer Answer
local function allow(txn, answer)
  for _, name in ipairs(FOR_THE_SERVICE) do
    if answer.headers[name] then
      txn.http:req_set_header(name, joined(answer.headers[name]))
    end
  end
  txn:set_priv(answer.headers)
  txn:set_var("txn.ratelimit", "allowed")
end

-- Sets txn.ratelimit to "allowed" or "failed", or else answers the client itself.
---@param txn Transaction
---@param url string
local function check(txn, url)
  local answer = core.httpclient():get({url = url, headers = describe_request(txn)})
  if answer.status == 200 then
    allow(txn, answer)
  elseif answer.status >= 400 and answer.status < 500 then
    refuse(txn, answer)
  else
    txn:set_var("txn.ratelimit", "failed")
  end
end

---@param txn Transaction
local function add_quota_headers(txn)
  for name, values in pairs(txn:get_priv() or {}) do
    if is_quota_header(name) then
      txn.http:res_set_header(name, joined(values))
    end
  end
end

core.register_action("ratelimit", {"http-req"}, check, 1)
core.register_action("ratelimit_headers", {"http-res"}, add_quota_headers, 0)
