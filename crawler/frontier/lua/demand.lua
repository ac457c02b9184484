-- Reads how much work politeness allows on one shard now. Changes nothing. Answers, by pool:
--   ready    queued jobs that could start now; estimated beyond `sample` due hosts
--   leased   leased jobs
--   active   those of them that could be downloading at once
-- and `breakers`, the crawl's hosts whose breaker is open.
--@include call keys queues limits permits
-- With no worker alive, the next is expected to bring the limits of the last.
if #policies_of(crawl) == 0 then
  live_policies[crawl] = redis.call('ZRANGE', key.policies(crawl), -1, -1)
end

local function concurrency_of(host)
  local unknown = host.limits.concurrency == math.huge
  return (unknown or host.state.open_until) and 1 or host.limits.concurrency
end

local function starts_allowed(name)
  local host = load_host(name)
  if held_until(host) > now or next_start(host) > now + LOOKAHEAD
      or redis.call('HEXISTS', key.paused, name) == 1 then
    return 0
  end
  local most = concurrency_of(host) - host.busy
  if delay_of(host) > 0 then most = math.min(most, 1) end
  if host.limits.interval > 0 then most = math.min(most, host.limits.burst) end
  return math.max(most, 0)
end

local function ready_on(queue, name)
  local most, found = starts_allowed(name), 0
  if most <= 1 then return most end
  for _, priority in ipairs(redis.call('ZRANGE', key.lanes(queue, name), 0, most - 1)) do
    found = found + redis.call('LLEN', key.queue(queue, name, priority))
    if found >= most then return most end
  end
  return found
end

local function ready_in(queue)
  local due = redis.call('ZCOUNT', key.ready(queue), '-inf', now + LOOKAHEAD)
  local looked_at, sum = math.min(due, call.sample), 0
  for i = 0, looked_at - 1 do
    local rank = math.floor(i * due / looked_at)
    sum = sum + ready_on(queue, redis.call('ZRANGE', key.ready(queue), rank, rank)[1])
  end
  return looked_at > 0 and math.ceil(sum * due / looked_at) or 0
end

local reply = {ready = {}, leased = {}, active = {}, breakers = 0, now = now}
local is_paused = redis.call('HEXISTS', key.paused, '*') == 1
for _, pool in ipairs(redis.call('SMEMBERS', key.pools)) do
  reply.ready[pool] = is_paused and 0 or ready_in(pool) + ready_in(pool .. SOLO)
end

local on_host = {}
for _, owner in ipairs(redis.call('ZRANGE', key.owners, 0, -1)) do
  for _, packed in ipairs(redis.call('HVALS', key.leases(owner))) do
    local job = cmsgpack.unpack(packed)
    local pool, place = job[POOL], job[POOL] .. '|' .. job[HOST]
    on_host[place] = (on_host[place] or 0) + 1
    reply.leased[pool] = (reply.leased[pool] or 0) + 1
    if on_host[place] == 1 or on_host[place] <= concurrency_of(load_host(job[HOST])) then
      reply.active[pool] = (reply.active[pool] or 0) + 1
    end
  end
end

for _, name in ipairs(redis.call('ZRANGE', key.holds, -call.most_holds, -1)) do
  local packed = redis.call('GET', key.host(name))
  local state = packed and cmsgpack.unpack(packed)
  if state and state.open_until and (state.crawls[crawl] or 0) > now then
    reply.breakers = reply.breakers + 1
  end
end
return cmsgpack.pack(reply)
