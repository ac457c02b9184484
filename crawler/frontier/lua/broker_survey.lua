-- What decides whether jobs are spilled. Changes nothing.
-- Each of `jobs` is {member, kind, its mark as a spilled job}, and is answered in `states` with
-- 0 (new), 1 (known) or 2 (spilled in this run). `waiting` has the queued jobs of each of `hosts`.
--@include call keys sets
local seen, once = open_set(key.seen(call.generation)), open_set(key.once(call.run))
local states, waiting = {}, {}
for i, job in ipairs(call.jobs) do
  states[i] = contains(job[2] == 0 and seen or once, job[1]) and 1 or contains(once, job[3]) and 2 or 0
end
local pools = redis.call('SMEMBERS', key.pools)
for i, host in ipairs(call.hosts) do
  waiting[i] = 0
  for _, pool in ipairs(pools) do
    for _, priority in ipairs(redis.call('ZRANGE', key.lanes(pool, host), 0, -1)) do
      waiting[i] = waiting[i] + redis.call('LLEN', key.queue(pool, host, priority))
    end
  end
end
return cmsgpack.pack({states = states, waiting = waiting})
