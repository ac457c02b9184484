-- Reads how much work politeness allows on one shard now. Changes nothing. Answers, by pool:
--   ready    queued jobs that could start now; estimated beyond `sample` due hosts
--   leased   leased jobs
--   allowed  as many of both as their hosts let download at once
-- and `breakers`, the crawl's hosts whose breaker is open, or that of an origin of theirs.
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

local reply = {ready = {}, leased = {}, allowed = {}, breakers = 0, now = now}
local leased_on = {}
local function add(counts, name, by) counts[name] = (counts[name] or 0) + by end

for _, owner in ipairs(redis.call('ZRANGE', key.owners, 0, -1)) do
  for _, packed in ipairs(redis.call('HVALS', key.leases(owner))) do
    local job = cmsgpack.unpack(packed)
    local pool, place = job[POOL], job[POOL] .. '|' .. job[HOST]
    add(leased_on, place, 1)
    add(reply.leased, pool, 1)
    -- Jobs that wait for a slow store are no reason for more workers.
    if leased_on[place] == 1 or leased_on[place] <= concurrency_of(load_host(job[HOST])) then
      add(reply.allowed, pool, 1)
    end
  end
end

local function count_ready(pool, queue)
  local due = redis.call('ZCOUNT', key.ready(queue), '-inf', now + LOOKAHEAD)
  if due == 0 then return end
  local looked_at, ready, allowed = math.min(due, call.sample), 0, 0
  for i = 0, looked_at - 1 do
    local rank = math.floor(i * due / looked_at)
    local name = redis.call('ZRANGE', key.ready(queue), rank, rank)[1]
    local jobs = ready_on(queue, name)
    local room = concurrency_of(load_host(name)) - (leased_on[pool .. '|' .. name] or 0)
    ready, allowed = ready + jobs, allowed + math.max(math.min(jobs, room), 0)
  end
  add(reply.ready, pool, math.ceil(ready * due / looked_at))
  add(reply.allowed, pool, math.ceil(allowed * due / looked_at))
end

if redis.call('HEXISTS', key.paused, '*') == 0 then
  for _, pool in ipairs(redis.call('SMEMBERS', key.pools)) do
    count_ready(pool, pool)
    count_ready(pool, pool .. SUSPECT)
    count_ready(pool, pool .. SOLO)
  end
end

local function has_open_breaker(state)
  for _, section in pairs(state.sections or {}) do
    if section.robots then return true end
  end
  return state.open_until
end

local held = {}
for _, index in ipairs({key.holds, key.held_origins}) do
  for _, name in ipairs(redis.call('ZRANGE', index, -call.most_holds, -1)) do held[name] = true end
end
for name in pairs(held) do
  local packed = redis.call('GET', key.host(name))
  local state = packed and cmsgpack.unpack(packed)
  if state and has_open_breaker(state) and (state.crawls[crawl] or 0) > now then
    reply.breakers = reply.breakers + 1
  end
end
return cmsgpack.pack(reply)
