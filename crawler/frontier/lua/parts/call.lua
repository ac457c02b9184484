-- Every script takes one msgpack map and answers with one. KEYS[1] routes the call on a Cluster.
local call = cmsgpack.unpack(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A number as a command's argument. Redis would print it as a fraction, which costs more than most
-- commands do. In two halves, since '%d' may have only 32 bits.
local function digits(number)
  if number % 1 ~= 0 or number < -2e9 or number > 2e15 then return number end
  if number < 2e9 then return string.format('%d', number) end
  return string.format('%d%06d', number / 1e6, number % 1e6)
end
local now_digits = digits(now)

local function read_hash(name)
  local flat, hash = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function lowest_score(name)
  return tonumber(redis.call('ZRANGE', name, '0', '0', 'WITHSCORES')[2])
end
