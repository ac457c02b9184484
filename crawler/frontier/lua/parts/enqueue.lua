-- New jobs. Each is {member, kind, host, pool, priority, id, payload, extras}: it is queued if its
-- member is new to the seen set (kind 0) or to the run's set of unfiltered jobs (kind 1).
-- Extras: mark (a member that lets `why` know the URL), job_id, tally, front, dead (a class),
-- follower (see followers.lua), revisit (the job is known while its next visit is recorded),
-- claim (see claims.lua).
-- Returns the positions, from 0, of the jobs that were already known, and of those that `has_hung`.
local function is_new(set, member, extras)
  if not add(set, member) then return false end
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

-- The jobs that a set has taken, until all of them are queued.
local unqueued = {}

-- For a call that fails. Their parents run again, and must not find them known.
local function forget_unqueued()
  for _, new in ipairs(unqueued) do
    remove(set_of(new[2]), new[1])
    if new[8] and new[8].job_id then redis.call('DEL', key.job_id(new[8].job_id)) end
  end
end

local function enqueue(jobs, any_replayed)
  if #jobs == 0 then return {} end
  local kinds = {}
  local known, none, header = {}, {}, make_entry('', now, 0, '')
  local hung = {}
  -- A host's jobs in a row with one pool and priority are pushed by one command.
  local gathered = {}
  for position = 1, #jobs do
    local new = jobs[position]
    local set, host, extras = kinds[new[2]], new[3], new[8] or none
    if not set then
      set = set_of(new[2])
      kinds[new[2]] = set
    end
    -- A replayed job may come from an earlier run, so this run's sets would not know it.
    local is_replayed = any_replayed and redis.call('HEXISTS', key.replayed, new[6]) == 1
    if extras.claim and rare().has_hung(new[6]) then
      known[#known + 1], hung[#hung + 1] = position - 1, position - 1
    elseif extras.claim then
      if rare().is_claimed(set, new[1], extras.claim, new[2] == 0 and new[6]) then
        note_extras(set, extras)
      else
        known[#known + 1] = position - 1
      end
    elseif is_new(set, new[1], extras) and not is_replayed then
      local entry, row = new[6] .. header .. new[7], gathered[host]
      unqueued[#unqueued + 1] = new
      if extras.dead then
        rare().bury({host, new[4], new[5], entry}, extras.dead)
      elseif extras.front then
        push({host, new[4], new[5], entry}, true)
      elseif row and row[POOL] == new[4] and row[PRIORITY] == new[5] then
        row.entries[#row.entries + 1] = entry
      else
        if row then push_all(row, row.entries, call.lifo) end
        gathered[host] = {host, new[4], new[5], entries = {entry}}
      end
      if extras ~= none then note_extras(set, extras) end
    else
      known[#known + 1] = position - 1
    end
    if extras.follower then
      local is_queued = known[#known] ~= position - 1
      rare().note_redirect({host, new[4], new[5], new[6] .. header .. new[7]}, extras.follower, is_queued)
    end
  end
  for _, row in pairs(gathered) do push_all(row, row.entries, call.lifo) end
  unqueued = {}
  count('level', 'added', #jobs - #known)
  return known, hung
end
