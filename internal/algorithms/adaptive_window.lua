-- The factor, in percent, is kept in previous. The log's one entry counts this window's denials.

---@type Advance
local function advance(count, previous, log, at, now, limit, span, earlier, start, finish, low, high, capacity)
  local denials = log == '' and 0 or struct.unpack('<d', log, 9)
  if previous == 0 or at < start - 10 * span then
    previous, log = 100, ''
  elseif at < start and denials > limit / 10 then
    previous = previous - 25
  elseif at < start and denials == 0 and count > 0 then
    previous = previous + 10
  end
  if at < start then count, log = 0, '' end
  previous = math.min(math.max(previous, low), high)
  return count, count, previous, log, math.min(math.ceil(limit * previous / 100), 1e15)
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span, start, finish, denied, earlier, slot)
  if when >= start then count = math.max(0, count + amount) end
  if denied > 0 then
    local denials = log == '' and 0 or struct.unpack('<d', log, 9)
    log = struct.pack('<dd', now, denials + denied)
  end
  return finish + 10 * span, count, previous, log
end
