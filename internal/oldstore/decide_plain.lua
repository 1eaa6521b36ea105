-- decide.lua for the commonest call, in far less time: fixed windows that all
-- gate it, and no record expected. A charge is only its limit, cost and window.

local unpack_struct, call, keys, packed = struct.unpack, redis.call, KEYS, ARGV[2]
local clock, passing = unpack_struct('<dH', ARGV[1])
if clock == 0 then
  local time = call('TIME')
  clock = time[1] * 1e6 + time[2]
end
local counters, values = #packed / 32, call('MGET', unpack(keys))
for i = counters + 1, #keys do
  if values[i] then passing = 0 end
end
local reported = passing > 0 and counters or #keys

for i = 1, counters do
  local spare, cost, start, length = unpack_struct('<dddd', packed, 32 * i - 31)
  if values[i] then
    local version, at, count = unpack_struct('<BI7d', values[i])
    if version ~= 1 then error('a counter is in an unknown format') end
    if at >= clock - (clock - start) % length then spare = spare - count end
  end
  if spare < cost * passing then passing = math.floor(spare / cost) end
end

for i = 1, passing > 0 and counters or 0 do
  local cost, start, length = unpack_struct('<ddd', packed, 32 * i - 23)
  local stored, at, count, _, expiry = values[i], 0, 0, 0, 0
  if stored then at, count, _, expiry = unpack_struct('<xI7ddI4', stored) end
  local now = at > clock and at or clock
  start = now - (now - start) % length
  count = (at < start and 0 or count) + cost * passing
  if start + length <= expiry * 1e6 and #stored == 28 then
    call('SETRANGE', keys[i], '0', struct.pack('<BI7d', 1, now, count))
  else
    expiry = math.floor((start + length) / 1e6) + 1
    call('SET', keys[i], struct.pack('<BI7ddI4', 1, now, count, 0, expiry),
      'EX', string.format('%d', expiry - math.floor(clock / 1e6)))
  end
end

values[reported + 1] = clock
if reported + 1 < #values then values[reported + 2] = nil end
return values
