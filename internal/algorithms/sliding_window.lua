---@type Advance
local function advance(count, previous, log, at, now, limit, span, earlier, start, finish, low, high, capacity)
  if at < earlier then
    count, previous = 0, 0
  elseif at < start then
    count, previous = 0, count
  end
  return count + previous * (finish - now) / (finish - start), count, previous, '', capacity
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span, start, finish, denied, earlier, slot)
  if when >= start then
    count = count + amount
  elseif when >= earlier then
    previous = math.max(0, previous + amount)
  end
  if count < 0 then
    count, previous = 0, math.max(0, previous + count * (finish - start) / (finish - now))
  end
  return finish + span, count, previous, log
end
