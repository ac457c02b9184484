-- Holds new jobs to the budget of a `run`. Each of `jobs` is {member, kind, host, id, extras,
-- receipt, marks}; the first five are as in parts/enqueue.lua.
--   sorts   on the jobs' shard: answer the positions, from 0, of those that are `known`
--   spends  on the run's shard: charge the others, and answer the positions of those `left_out`
-- A job that is charged puts its receipt into the run's set, so that a repeat is free. One that is
-- left out puts its marks there, so that it is counted once. Neither adds to the seen set.
--@include call keys counts sets enter
local HOSTS_NAMED = 100
local reply = {known = {}, left_out = {}, newly = 0, is_spent = false}
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.
-- The caller's next exchange tells it that its run is over, and it offers the jobs again.
if not enter_run() then return cmsgpack.pack({is_stale = true}) end
local once, budget = open_set(key.once(call.run)), crawl .. 'budget'

local function is_known(member, kind, id, extras)
  return contains(kind == 0 and open_set(key.seen(call.generation), call.bloom) or once, member)
         or extras.revisit and kind == 0 and redis.call('HEXISTS', key.revisits, member) == 1
         or extras.job_id and redis.call('EXISTS', key.job_id(extras.job_id)) == 1
         or redis.call('HEXISTS', key.replayed, id) == 1
end

local function spent(name) return tonumber(redis.call('HGET', budget, name)) or 0 end

-- Names the limit that has no room for the job, or else charges it.
local function charge(host, redirected_from)
  local own = 'host:' .. host
  -- A redirect is still the same page, but a new one to another host.
  local counts_for_host = call.pages_per_host and redirected_from ~= host
  if counts_for_host and spent(own) >= call.pages_per_host then return 'pages_per_host' end
  if not redirected_from then
    if call.pages and spent('pages') >= call.pages then return 'pages' end
    redis.call('HINCRBY', budget, 'pages', 1)
  end
  if counts_for_host then redis.call('HINCRBY', budget, own, 1) end
end

local function count_skip(by)
  count('tally', 'skipped', by)
  count('tally', 'skipped:over_budget', by)
end

local function leave_out(host, limit, marks)
  if not add(once, marks[1]) then return end
  if marks[2] then add(once, marks[2]) end
  reply.newly = reply.newly + 1
  count_skip(1)
  redis.call('HSET', key.tally, 'budget:' .. limit, call[limit])
  if limit == 'pages_per_host' then
    if redis.call('HSETNX', budget, 'cut:' .. host, 1) == 1
        and redis.call('HINCRBY', key.tally, 'budget:hosts', 1) <= HOSTS_NAMED then
      redis.call('HSET', key.tally, 'budget_cut:' .. host, 0)
    end
    if redis.call('HEXISTS', key.tally, 'budget_cut:' .. host) == 1 then
      count('tally', 'budget_cut:' .. host, 1)
    end
  end
end

for position, job in ipairs(call.jobs) do
  local member, kind, host, id, extras, receipt, marks = unpack(job)
  if call.sorts and is_known(member, kind, id, extras) then
    table.insert(reply.known, position - 1)
  elseif call.spends and not contains(once, receipt) then
    local limit = charge(host, extras.front)
    if limit then
      table.insert(reply.left_out, position - 1)
      reply.is_spent = reply.is_spent or limit == 'pages'
      leave_out(host, limit, marks)
      -- A later run can reach it only by the URL that was redirected to it.
      local first = extras.follower and extras.follower.unseen
      if first then remove(open_set(key.seen(call.generation), call.bloom), first) end
    else
      add(once, receipt)
      -- A redirect has led to it, or the budget was raised.
      if redis.call('SREM', exact_part(once, marks[1]), marks[1]) == 1 then count_skip(-1) end
    end
  end
end
-- In the same step, so that no kill lets a run that was cut pass for complete.
if reply.newly > 0 and tonumber(redis.call('HGET', key.run, 'id')) == call.run then
  redis.call('HSET', key.run, 'partial', 1)
end
save_sets()
save_counts()
return cmsgpack.pack(reply)
