-- What decides whether more starts and seeds are queued on one shard. Changes nothing. Answers:
--   waiting  the queued and delayed jobs
--   hosts    the queued jobs of each of `hosts`
--   has_due  whether a host of the caller's `pools` could start a job now
--@include call keys
local pools, hosts, has_due = redis.call('SMEMBERS', key.pools), {}, false
for i, host in ipairs(call.hosts) do
  hosts[i] = 0
  for _, pool in ipairs(pools) do
    for _, priority in ipairs(redis.call('ZRANGE', key.lanes(pool, host), 0, 999)) do
      hosts[i] = hosts[i] + redis.call('LLEN', key.queue(pool, host, priority))
    end
  end
end
for _, pool in ipairs(#call.pools > 0 and call.pools or pools) do
  has_due = has_due or (lowest_score(key.ready(pool)) or math.huge) <= now
end
local queued = tonumber(redis.call('HGET', key.level, 'queued')) or 0
return cmsgpack.pack({
  waiting = queued + redis.call('ZCARD', key.delayed), hosts = hosts, has_due = has_due,
})
