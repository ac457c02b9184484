-- New jobs that stand for local requests. See enqueue.lua.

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
