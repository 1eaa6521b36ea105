---@type fun(log: string): number
local function denials(log)
  return log == '' and 0 or (struct.unpack('<d', log, 9))
end

---@type Advance
local function advance(count, percent, log, at, now, limit, span, earlier, start, finish, low, high)
  if percent == 0 or at < start - 10 * span then
    percent, log = 100, ''
  elseif at < start and denials(log) > limit / 10 then
    percent = percent - 25
  elseif at < start and denials(log) == 0 and count > 0 then
    percent = percent + 10
  end
  if at < start then count, log = 0, '' end
  percent = math.min(math.max(percent, low), high)
  return count, count, percent, log, math.min(math.ceil(limit * percent / 100), 1e15)
end

---@type Add
local function add(count, percent, log, amount, when, now, limit, span, start, finish, denied)
  if when >= start then count = math.max(0, count + amount) end
  if denied > 0 then log = struct.pack('<dd', now, denials(log) + denied) end
  return finish + 10 * span, count, percent, log
end
