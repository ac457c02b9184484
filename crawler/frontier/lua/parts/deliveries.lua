-- What followers.lua needs from every call, also from those that have no follower.
-- A delivery costs a write and 8 bytes, so beyond this many, only a crawl that has had a
-- follower records them.
local DELIVERIES_KEPT = 1000

local following
-- How many wait, or false in a crawl that has never had one.
local function count_following(by)
  if following == nil then following = tonumber(redis.call('HGET', key.level, 'following')) or false end
  if by then
    following = (following or 0) + by
    redis.call('HSET', key.level, 'following', following)
  end
  return following
end

local delivered
local function deliveries()
  delivered = delivered or open_set(key.delivered(call.generation), call.bloom)
  return delivered
end

-- As much of an id as Lua's numbers hold exactly.
local function short_member(id) return digits((struct.unpack('>I6', id, 3))) end

local function records_deliveries() return count_following() or deliveries().size < DELIVERIES_KEPT end

-- A local request can be a target too, and may have no parent on its shard. A dead owner counts
-- until another has had time to make its requests again.
local function note_locals()
  if not call.has_locals then return redis.call('ZREM', key.local_owners, call.owner) end
  redis.call('ZREMRANGEBYSCORE', key.local_owners, '-inf', now)
  redis.call('ZADD', key.local_owners, now + 2 * call.lease, call.owner)
  redis.call('PEXPIRE', key.local_owners, 2 * call.lease)
end
