-- Ends the lease `token` of `owner`, and puts its job in the `line` for a busy session.
-- The job is an ordinary delayed one, which session_wake.lua makes due early. Its own time is
-- only for a line that nobody wakes, and is spread so that a long line cannot flood the workers.
-- Answers `waits`, which is false if the session was released since the caller asked for it.
--@include call keys counts queues
local FIRST, SPACING = 5000, 200
local line = crawl .. 'line:' .. call.line
local missed = redis.call('DEL', crawl .. 'line_missed:' .. call.line) == 1
local packed = redis.call('HGET', key.leases(call.owner), call.token)
if not packed or missed then return cmsgpack.pack({waits = not packed}) end
redis.call('HDEL', key.leases(call.owner), call.token)
count('level', 'leased', -1)

local head = redis.call('LINDEX', line, 0)
while head and not redis.call('ZSCORE', key.delayed, head) do
  redis.call('LPOP', line)
  head = redis.call('LINDEX', line, 0)
end
local job, wait = cmsgpack.unpack(packed), FIRST + SPACING * redis.call('LLEN', line)
delay(job, wait)
redis.call('RPUSH', line, cmsgpack.pack(job))
redis.call('PEXPIRE', line, math.max(redis.call('PTTL', line), wait))
save_counts()
return cmsgpack.pack({waits = true})
