-- Every script takes one msgpack map and answers with one. KEYS[1] routes the call on a Cluster.
local call = cmsgpack.unpack(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function read_hash(name)
  local flat, hash = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function lowest_score(name)
  return tonumber(redis.call('ZRANGE', name, 0, 0, 'WITHSCORES')[2])
end
