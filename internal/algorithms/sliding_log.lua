---@type Advance
local function advance(count, previous, log, at, now, limit, span)
  local first = 1
  while first < #log do
    local time, amount = struct.unpack('<dd', log, first)
    if time > now - span then break end
    count, first = count - amount, first + 16
  end
  if first > #log then return 0, 0, 0, '' end
  if first > 1 then log = string.sub(log, first) end
  return count, count, 0, log
end

---@type Add
local function add(count, previous, log, amount, when, now, limit, span)
  if when <= now - span then return now + span, count, 0, log end
  local cut = #log
  while cut > 0 and struct.unpack('<d', log, cut - 15) > when do cut = cut - 16 end
  local later, middle = string.sub(log, cut + 1), ''
  if amount > 0 then count, middle = count + amount, struct.pack('<dd', when, amount) end
  while amount < 0 and cut > 0 do
    local time, held = struct.unpack('<dd', log, cut - 15)
    local taken = math.min(held, -amount)
    count, amount, cut = count - taken, amount + taken, cut - 16
    if taken < held then middle = struct.pack('<dd', time, held - taken) end
  end
  return now + span, count, 0, string.sub(log, 1, cut) .. middle .. later
end
