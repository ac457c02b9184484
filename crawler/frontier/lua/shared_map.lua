-- A map that every worker keeps a copy of. KEYS[1] holds the values, KEYS[2] their versions.
-- since     the version that the caller's copy has
-- changes   {field, value} pairs; the last writer wins
-- ttl, most the map expires when nobody uses it, and drops its oldest entries beyond `most`
-- Answers `news` (pairs), the copy's new `version`, whether there is `more`, and `written`.
--@include call
local PAGE = 1000
local function whole(number) return string.format('%.0f', number) end

local found = redis.call('ZRANGEBYSCORE', KEYS[2], '(' .. whole(call.since), '+inf',
                         'WITHSCORES', 'LIMIT', 0, PAGE)
local reply = {news = {}, version = call.since, more = #found == 2 * PAGE, written = 0}
for i = 1, #found, 2 do
  table.insert(reply.news, {found[i], redis.call('HGET', KEYS[1], found[i])})
  reply.version = tonumber(found[i + 1])
end
if #call.changes > 0 then
  redis.call('DEL', KEYS[1] .. ':none')  -- A first write that passes on a full Redis.
  -- Versions follow the clock, so that they still rise after the map has expired.
  local last = tonumber(redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]) or 0
  reply.written = math.max(last, call.since, now * 1000)
  for _, change in ipairs(call.changes) do
    reply.written = reply.written + 1
    redis.call('HSET', KEYS[1], change[1], change[2])
    redis.call('ZADD', KEYS[2], whole(reply.written), change[1])
  end
  if not reply.more then reply.version = reply.written end
  for _ = 1, redis.call('ZCARD', KEYS[2]) - call.most do
    redis.call('HDEL', KEYS[1], redis.call('ZPOPMIN', KEYS[2])[1])
  end
end
redis.call('PEXPIRE', KEYS[1], call.ttl)
redis.call('PEXPIRE', KEYS[2], call.ttl)
return cmsgpack.pack(reply)
