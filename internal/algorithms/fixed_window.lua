---@type Advance
local function advance(count, previous, log, at, now, limit, span, earlier, start, finish, low, high, capacity)
  if at < start then count = 0 end
  return count, count, 0, '', capacity
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span, start, finish, denied, earlier, slot)
  if when >= start then count = count + amount end
  if count < 0 then count = 0 end
  return span >= 28 * 24 * 3600e6 and finish + span or finish, count, previous, log
end
