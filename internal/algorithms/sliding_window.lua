---@type Advance
local function advance(count, previous, log, at, now, limit, span, earlier, start, finish)
  if at < earlier then
    count, previous = 0, 0
  elseif at < start then
    count, previous = 0, count
  end
  return count + previous * (finish - now) / (finish - start), count, previous, log
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span, start, finish)
  if when >= start then count = count + amount end
  if count < 0 then
    count, previous = 0, math.max(0, previous + count * (finish - start) / (finish - now))
  end
  return finish + span, count, previous, log
end
