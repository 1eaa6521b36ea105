---@type Advance
local function advance(count, previous, log, at, now, limit, span, earlier, start, finish, low, high, capacity)
  count = count - (now - at) * (limit > 1 and limit or 1) / span
  if count < 0 then count = 0 end
  return count > 1e-12 and count - 1e-12 or 0, count, 0, '', capacity
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span, start, finish, denied, earlier, slot)
  if when > now - span then count = count + amount end
  if count < 0 then count = 0 end
  local refill, longest_refill = count * span / (limit > 1 and limit or 1), 50 * 365 * 24 * 3600e6
  return now + (refill < longest_refill and refill or longest_refill) + span, count, previous, log
end
