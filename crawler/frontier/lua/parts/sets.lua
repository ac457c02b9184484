-- Sets of 64-bit integers, given as decimal text. A set is a hash of its figures plus numbered
-- parts, none of them large, so that no operation blocks Redis.

-- Exact: linear hashing over Redis's packed integer sets. A part not yet split holds twice the
-- mean, which must stay below the 512 members up to which Redis packs.
local MEAN_PART = 200

local sets = {}

local function open_set(name, bloom)
  if not sets[name] then
    local saved = redis.call('HMGET', name, 'size', 'parts', 'capacity', 'error')
    local set = {name = name, size = tonumber(saved[1]) or 0, parts = tonumber(saved[2]) or 1,
                 capacity = tonumber(saved[3]), error = tonumber(saved[4]), part_names = {}}
    if bloom and not saved[1] then set.capacity, set.error = bloom[1], bloom[2] end
    sets[name] = set
  end
  return sets[name]
end

-- Lua's numbers are doubles, so take only as many digits as stay exact.
local function spread(member)
  local number = string.sub(member, -15) + 0
  return number < 0 and -number or number
end

local function round_size(parts)
  local _, exponent = math.frexp(parts)
  return 2 ^ (exponent - 1)
end

local function exact_part(set, member)
  set.round = set.round or round_size(set.parts)
  local index = spread(member) % (2 * set.round)
  if index >= set.parts then index = index - set.round end
  -- Lua turns numbers into text slowly.
  set.part_names[index] = set.part_names[index] or set.name .. string.format(':%d', index)
  return set.part_names[index]
end

local function split(set)
  local round = round_size(set.parts)
  local source, moved = set.name .. ':' .. (set.parts - round), {}
  for _, member in ipairs(redis.call('SMEMBERS', source)) do
    if spread(member) % (2 * round) == set.parts then moved[#moved + 1] = member end
  end
  if #moved > 0 then
    redis.call('SADD', set.name .. ':' .. set.parts, unpack(moved))
    redis.call('SREM', source, unpack(moved))
  end
  set.parts, set.round = set.parts + 1, nil
end

--@lazy filter: bloom

local function contains(set, member)
  if set.capacity then return filter().bloom_contains(set, member) end
  return redis.call('SISMEMBER', exact_part(set, member), member) == 1
end

-- True if the member is new.
local function add(set, member)
  if set.capacity then
    if not filter().bloom_add(set, member) then return false end
  else
    if redis.call('SADD', exact_part(set, member), member) == 0 then return false end
    if set.size > set.parts * MEAN_PART then split(set) end
  end
  set.size, set.changed = set.size + 1, true
  return true
end

-- A Bloom filter cannot forget.
local function remove(set, member)
  if not set.capacity then redis.call('SREM', exact_part(set, member), member) end
end

local function save_sets()
  for name, set in pairs(sets) do
    if set.changed then
      redis.call('HSET', name, 'size', digits(set.size), 'parts', digits(set.parts))
      if set.capacity then redis.call('HSET', name, 'capacity', set.capacity, 'error', set.error) end
    end
  end
end

-- Deletes a little of the sets that earlier runs left.
local function sweep_sets()
  local allowed = 200
  while allowed > 0 do
    local name = redis.call('LINDEX', key.garbage, '0')
    if not name then return end
    local parts = tonumber(redis.call('HGET', name, 'parts')) or 0
    local left = math.max(parts - allowed, 0)
    for index = left, parts - 1 do redis.call('UNLINK', name .. ':' .. index) end
    if left > 0 then
      redis.call('HSET', name, 'parts', left)
    else
      redis.call('DEL', name)
      redis.call('LPOP', key.garbage)
    end
    allowed = allowed - math.max(parts, 1)
  end
end
