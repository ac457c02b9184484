-- Answers `missing`: those of the `commands` that the caller's ACL forbids on the key KEYS[1].
-- It calls no command, so that it runs for any user who may run scripts.
local missing = {}
for _, command in ipairs(cmsgpack.unpack(ARGV[1]).commands) do
  -- Newer servers want as many arguments as the command takes. What is no command always fails.
  for count = 4, 0, -1 do
    local arguments = {KEYS[1], KEYS[1], KEYS[1], KEYS[1]}
    local is_understood, is_allowed = pcall(redis.acl_check_cmd, command, unpack(arguments, 1, count))
    if is_understood then
      if not is_allowed then missing[#missing + 1] = command end
      break
    end
  end
end
return cmsgpack.pack({missing = missing})
