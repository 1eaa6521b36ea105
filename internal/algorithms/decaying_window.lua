---@type Advance
local function advance(count, previous, log, at, now, limit, span, earlier, start, finish, low, high, capacity)
  count = count * math.exp((at - now) / span)
  if count < 0.001 then count = 0 end
  return math.floor(count + 0.5), count, 0, '', capacity
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span, start, finish, denied, earlier, slot)
  count = math.max(0, count + amount * math.exp((when - now) / span))
  return now + span * math.log(math.max(1, count / 0.001)), count, previous, log
end
