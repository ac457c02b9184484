-- New jobs. Each is {member, kind, host, pool, priority, id, payload, extras}: it is queued if its
-- member is new to the seen set (kind 0) or to the run's set of unfiltered jobs (kind 1).
-- Extras: mark (a member that lets `why` know the URL), job_id, tally, front, dead (a class),
-- follower (see followers.lua), revisit (the job is known while its next visit is recorded),
-- claim (see is_claimed).
-- Returns the positions, from 0, of the jobs that were already known, and of those that `has_hung`.
local function is_new(set, member, extras)
  if not add(set, member) then return false end
  if extras.revisit and redis.call('HEXISTS', key.revisits, member) == 1 then return false end
  return not extras.job_id
         or redis.call('SET', key.job_id(extras.job_id), 1, 'NX', 'PX', call.job_id_ttl)
end

-- For a request that its worker keeps, so nothing is queued. The claim is a member that stands for
-- it and its parent: to that parent it stays new, however often the parent runs.
-- `target` is its id, if it is filtered and so may have followers.
local function is_claimed(set, member, claim, target)
  if not add(set, member) then return contains(set, claim) end
  add(set, claim)
  if target then set_fate(call.generation, target, {'local'}) end
  return true
end

-- Its parent runs again for the sake of the others, and must not hang the next worker with it.
local function has_hung(id)
  local packed = redis.call('HGET', key.dead, id)
  local letter = packed and cmsgpack.unpack(packed)
  return letter and letter[6] == 'hung' and letter[5] >= call.run
end

local function note_extras(set, extras)
  if extras.mark then add(set, extras.mark) end
  -- An unfiltered request is the URL's visit, and records the next one itself.
  if extras.revisit and extras.mark and redis.call('HDEL', key.revisits, extras.mark) == 1 then
    redis.call('ZREM', key.revisit_due, extras.mark)
  end
  if extras.tally then count('tally', extras.tally, 1) end
end

local function enqueue(jobs)
  if #jobs == 0 then return {} end
  local kinds = {[0] = open_set(key.seen(call.generation), call.bloom), open_set(key.once(call.run))}
  local known, none, header = {}, {}, make_entry('', now, 0, '')
  local hung = {}
  -- A host's jobs in a row with one pool and priority are pushed by one command.
  local gathered = {}
  -- A replayed job may come from an earlier run, so this run's sets would not know it.
  local any_replayed = redis.call('EXISTS', key.replayed) == 1
  for position, new in ipairs(jobs) do
    local set, host, extras = kinds[new[2]], new[3], new[8] or none
    local is_replayed = any_replayed and redis.call('HEXISTS', key.replayed, new[6]) == 1
    if extras.claim and has_hung(new[6]) then
      known[#known + 1], hung[#hung + 1] = position - 1, position - 1
    elseif extras.claim then
      if is_claimed(set, new[1], extras.claim, new[2] == 0 and new[6]) then
        note_extras(set, extras)
      else
        known[#known + 1] = position - 1
      end
    elseif is_new(set, new[1], extras) and not is_replayed then
      local entry, row = new[6] .. header .. new[7], gathered[host]
      if extras.dead then
        bury({host, new[4], new[5], entry}, extras.dead)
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
      note_redirect({host, new[4], new[5], new[6] .. header .. new[7]}, extras.follower, is_queued)
    end
  end
  for _, row in pairs(gathered) do push_all(row, row.entries, call.lifo) end
  count('level', 'added', #jobs - #known)
  return known, hung
end
