-- New jobs, in one flat list, since a table for each would cost more than its commands. A job's
-- fields are member, kind, host, pool, priority, id, payload and extras (or false). It is queued if
-- its member is new to the seen set (kind 0) or to the run's set of unfiltered jobs (kind 1).
-- Extras: mark (a member that lets `why` know the URL), job_id, tally, front, dead (a class),
-- follower (see followers.lua), revisit (the job is known while its next visit is recorded),
-- claim (see claims.lua).
-- Returns the positions, from 0, of the jobs that were already known, and of those that `has_hung`.
local FIELDS = 8

-- For a job that is new to its set.
local function is_wanted(member, extras)
  if extras.revisit and redis.call('HEXISTS', key.revisits, member) == 1 then return false end
  return not extras.job_id
         or redis.call('SET', key.job_id(extras.job_id), 1, 'NX', 'PX', call.job_id_ttl)
end

local function note_extras(set, extras)
  if extras.mark then add(set, extras.mark) end
  -- An unfiltered request is the URL's visit, and records the next one itself.
  if extras.revisit and extras.mark and redis.call('HDEL', key.revisits, extras.mark) == 1 then
    redis.call('ZREM', key.revisit_due, extras.mark)
  end
  if extras.tally then count('tally', extras.tally, 1) end
end

local function set_of(kind)
  return kind == 0 and open_set(key.seen(call.generation), call.bloom) or open_set(key.once(call.run))
end

-- Where the jobs begin that a set has taken, until all of them are queued.
local unqueued = {}

-- For a call that fails. Their parents run again, and must not find them known.
local function forget_unqueued(jobs)
  for _, at in ipairs(unqueued) do
    local member, kind, _, _, _, _, _, extras = unpack(jobs, at, at + FIELDS - 1)
    remove(set_of(kind), member)
    if extras and extras.job_id then redis.call('DEL', key.job_id(extras.job_id)) end
  end
end

-- The positions of the jobs that need no memory, because `enqueue` would find them known.
local function already_known(jobs)
  local known = {}
  for at = 1, #jobs, FIELDS do
    local member, kind, _, _, _, _, _, extras = unpack(jobs, at, at + FIELDS - 1)
    local set = set_of(kind)
    local has_effect = extras and (extras.follower or (extras.claim and contains(set, extras.claim)))
    if not has_effect and contains(set, member) then known[#known + 1] = (at - 1) / FIELDS end
  end
  return known
end

local function enqueue(jobs, any_replayed)
  local known, hung, kinds, none, header = {}, nil, {}, {}, make_entry('', now, 0, '')
  -- A host's jobs in a row with one pool and priority are pushed by one command.
  local gathered = {}
  for at = 1, #jobs, FIELDS do
    local member, kind, host, pool, priority, id, payload, extras = unpack(jobs, at, at + FIELDS - 1)
    local set, position, is_taken = kinds[kind] or set_of(kind), (at - 1) / FIELDS, false
    kinds[kind], extras = set, extras or none
    -- A replayed job may come from an earlier run, so this run's sets would not know it.
    local is_replayed = any_replayed and redis.call('HEXISTS', key.replayed, id) == 1
    if extras.claim and rare().has_hung(id) then
      hung = hung or {}
      hung[#hung + 1] = position
    elseif extras.claim then
      is_taken = rare().is_claimed(set, member, extras.claim, kind == 0 and id)
    elseif add(set, member) and (extras == none or is_wanted(member, extras)) and not is_replayed then
      local entry, row = id .. header .. payload, gathered[host]
      is_taken, unqueued[#unqueued + 1] = true, at
      if extras.dead then
        rare().bury({host, pool, priority, entry}, extras.dead)
      elseif extras.front then
        push({host, pool, priority, entry}, true)
      elseif row and row[POOL] == pool and row[PRIORITY] == priority then
        row[#row + 1] = entry
      else
        if row then push_all(row, #row, call.lifo) end
        gathered[host] = {host, pool, priority, entry}
      end
    end
    if not is_taken then
      known[#known + 1] = position
    elseif extras ~= none then
      note_extras(set, extras)
    end
    if extras.follower then
      rare().note_redirect({host, pool, priority, id .. header .. payload}, extras.follower, is_taken)
    end
  end
  for _, row in next, gathered do push_all(row, #row, call.lifo) end
  unqueued = {}
  count('level', 'added', #jobs / FIELDS - #known)
  return known, hung
end
