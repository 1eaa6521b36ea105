-- Decides one or more identical calls. The twin of decide.go.
--
-- KEYS: the counters, then the guarded records.
-- ARGV: the time (0 to read it) and the number of calls; a header and the charges;
--       the terms that each record should start with ('' or left off for no record);
--       the terms of each plan that the first record may hold instead.
-- Returns the keys' values from before the calls, then the time. Absent records may be left off.

local unpack_struct, floor, call = struct.unpack, math.floor, redis.call
local GATE, OVERDRAW, RECEIPT, NO_RECORD, REPEATED = 1, 2, 4, 1, -1

local keys, packed, clock, calls = KEYS, ARGV[2], unpack_struct('<dH', ARGV[1])
local counters, plans, refused, first = unpack_struct('<HBB', packed)
if clock == 0 then
  local time = call('TIME')
  clock = time[1] * 1e6 + time[2]
end
local values = call('MGET', unpack(keys))
values[#keys + 1] = clock

local active_plan = 0
for i = counters + 1, #keys do
  local record, terms = values[i], ARGV[i - counters + 2] or ''
  if plans > 0 and i == counters + 1 then
    if not record then active_plan = NO_RECORD end
    for plan = 1, record and plans or 0 do
      terms = ARGV[#keys - counters + 2 + plan]
      if string.sub(record, 1, #terms) == terms then active_plan = NO_RECORD + plan end
    end
    if active_plan == 0 then return values end
  elseif record or terms ~= '' then
    if not record or terms == '' or string.sub(record, 1, #terms) ~= terms then return values end
  end
end

-- Each level reads one counter, learns from the deeper levels how many calls
-- pass, and writes on the way back. So every check comes before any write.
---@type fun(i: integer, offset: integer, passing: integer): integer
local function decide(i, offset, passing)
  if i > counters then return passing end
  local kind, mode, plan, need, cost, spent, when, limit, capacity, low, high, start, before, length, after, next_offset =
    unpack_struct('<BBBdddddddddddd', packed, offset)
  if plan ~= 0 and plan ~= active_plan then return decide(i + 1, next_offset, passing) end

  local stored, version, at, count, previous, expiry, log = values[i], 1, 0, 0, 0, 0, ''
  if stored then
    version, at, count, previous, expiry = unpack_struct('<BI7ddI4', stored)
    if version ~= 1 then error('a counter is in an unknown format') end
    if #stored > 28 then log = string.sub(stored, 29) end
  end
  local now = at > clock and at or clock

  local span = before > length and before or length
  if after > span then span = after end
  local earlier, finish = start - before, start + length
  if now >= finish + after then
    start = now - (now - finish) % after
    earlier, finish = start - after, start + after
  elseif now >= finish then
    earlier, start, finish = start, finish, finish + after
  elseif now < start then
    start = now - (now - start) % before
    earlier, finish = start - before, start + before
  end

  local used, adapted
  used, count, previous, log, adapted =
    advances[kind](count, previous, log, at, now, limit, span, earlier, start, finish, low, high)
  capacity = adapted or capacity

  local spare, fitting = capacity - used - need, calls
  if spare < 0 then
    fitting = 0
  elseif spare < cost * (calls - 1) then
    fitting = floor(spare / cost) + 1
  end
  local gates = mode % OVERDRAW == GATE
  if gates and fitting < passing then passing = fitting end
  if mode >= RECEIPT and fitting == 0 then passing = REPEATED end

  passing = decide(i + 1, next_offset, passing)
  if passing == REPEATED then return passing end

  local amount = cost * (fitting < passing and fitting or passing)
  if fitting < passing or spent ~= 0 then
    local room = math.max(0, floor(capacity + limit - used) - amount)
    local overdrawn = mode % RECEIPT >= OVERDRAW and math.min(cost * math.max(0, passing - fitting), room) or 0
    amount = amount + overdrawn + math.min(spent, room - overdrawn)
  end
  local denied = adapted and gates and cost > 0 and fitting == passing and calls - passing or 0
  if amount == 0 and denied == 0 then return passing end

  if when == 0 or when > now or amount == 0 then when = now end
  local needed
  needed, count, previous, log = adds[kind](count, previous, log, amount, when, now, limit, span, start, finish, denied)
  if needed <= expiry * 1e6 and #stored == 28 + #log then
    -- Writing in place spares Redis the work of setting the same expiry again.
    call('SETRANGE', keys[i], '0', struct.pack('<BI7ddI4', 1, now, count, previous, expiry) .. log)
  else
    expiry = floor(needed / 1e6) + 1
    call('SET', keys[i], struct.pack('<BI7ddI4', 1, now, count, previous, expiry) .. log,
      'EX', string.format('%d', expiry - floor(clock / 1e6)))
  end
  return passing
end

decide(1, first, refused == 1 and 0 or calls)
return values
