---@type Advance
local function advance(count, previous, log, at, now, limit, span)
  count = math.max(0, count - (now - at) * math.max(1, limit) / span)
  return math.max(0, count - 1e-12), count, 0, ''
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span)
  if when > now - span then count = math.max(0, count + amount) end
  local longest_refill = 50 * 365 * 24 * 3600e6
  return now + math.min(count * span / math.max(1, limit), longest_refill) + span, count, 0, ''
end
