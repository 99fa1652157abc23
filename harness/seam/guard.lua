-- Goes before each script on a user's own Redis, joined into one line; so comments need lines of their own.
-- The run's name comes as an extra first ARGV, so that all runs share one entry in the server's script cache.
local redis = (function(real, run, rules)
  local function own(words, first, last, step)
    -- Redis counts from 0, and Lua from 1.
    for place = first + 1, last < 0 and #words + last + 1 or math.min(last + 1, #words), step do
      if not string.find(tostring(words[place]), run, 1, true) then return false end
    end
    return true
  end
  local function allowed(name, words)
    if name == 'MOVE' or name == 'MIGRATE' or (name == 'COPY' and #words > 4) then return false end
    local rule = rules[name] or rules[name .. '|' .. string.upper(tostring(words[2]))]
    if rule then return own(words, rule[1], rule[2], rule[3]) end
    -- Its keys move, or the script does not spell out its name.
    local keys = real.pcall('COMMAND', 'GETKEYS', unpack(words))
    return #keys > 0 and own(keys, 0, -1, 1)
  end
  local function guarded(call)
    return function(...)
      local words = {...}
      local name = string.upper(tostring(words[1]))
      if not allowed(name, words) then
        error('on your own Redis, a script may change only keys that contain self.prefix, so not with ' .. name, 2)
      end
      return call(...)
    end
  end
  return setmetatable({call = guarded(real.call), pcall = guarded(real.pcall)}, {__index = real})
end)(redis, table.remove(ARGV, 1), {RULES});
-- Valkey's name for it.
local server = redis;
