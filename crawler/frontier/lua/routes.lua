-- The health of a crawl's routes. KEYS[1] has those in trouble, each {state, reason, since, due,
-- cooldown}; KEYS[2] has every route's figures, {requests, ended, usable, timed, latency, at}.
-- events     {name, event, reason}: 'failed', 'probe_failed', 'probe_passed' or 'worked'
-- figures    {name, requests, ended, usable, timed, latency} to add
-- can_probe  names that the caller would probe; with `eager`, before they are due
-- first, longest   a quarantine's length, which doubles
-- Answers `trouble`, as {name, state, reason, since}, and the names that the caller is to `probe`.
--@include call
local PROBE_TIME, WINDOW, TTL = 15000, 2000, 86400000
redis.call('DEL', KEYS[1] .. ':none')  -- A first write that passes on a full Redis.

local trouble = {}
for name, packed in pairs(read_hash(KEYS[1])) do trouble[name] = cmsgpack.unpack(packed) end

local function save(name, route)
  trouble[name] = route
  if route then
    redis.call('HSET', KEYS[1], name, cmsgpack.pack(route))
    redis.call('PEXPIRE', KEYS[1], TTL)
  else
    redis.call('HDEL', KEYS[1], name)
  end
end

for _, row in ipairs(call.events) do
  local name, event, route = row[1], row[2], trouble[row[1]]
  local is_out = route and route.state == 'quarantined'
  if (event == 'failed' and not is_out) or (event == 'probe_failed' and is_out) then
    local cooldown = math.min(route and route.cooldown * 2 or call.first, call.longest)
    save(name, {state = 'quarantined', reason = row[3], since = route and route.since or now,
                due = now + cooldown, cooldown = cooldown})
  elseif event == 'probe_passed' and is_out then
    route.state = 'probation'
    save(name, route)
  elseif event == 'worked' and route and not is_out then
    save(name, nil)
  end
end

local reply = {trouble = {}, probe = {}, now = now}
for _, name in ipairs(call.can_probe) do
  local route = trouble[name]
  if route and route.state == 'quarantined' and (route.due <= now or call.eager) then
    route.due = now + PROBE_TIME
    save(name, route)
    table.insert(reply.probe, name)
  end
end
for name, route in pairs(trouble) do
  table.insert(reply.trouble, {name, route.state, route.reason, route.since})
end

for _, row in ipairs(call.figures) do
  local packed = redis.call('HGET', KEYS[2], row[1])
  local sums = packed and cmsgpack.unpack(packed) or {0, 0, 0, 0, 0}
  -- Halved now and then, so that the rates tell of the recent past.
  local keep = math.max(sums[2], sums[4]) > WINDOW and 0.5 or 1
  for i = 1, 5 do sums[i] = sums[i] * (i == 1 and 1 or keep) + row[i + 1] end
  sums[6] = now
  redis.call('HSET', KEYS[2], row[1], cmsgpack.pack(sums))
end
if #call.figures > 0 then redis.call('PEXPIRE', KEYS[2], TTL) end
return cmsgpack.pack(reply)
