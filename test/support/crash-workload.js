// What the writers of the SIGKILL test do. Child and parent both work it out from these numbers.
export const WRITERS = 16;
export const STORE_OPTIONS = { vbuckets: 4, maxLogBytes: 48 * 1024, cacheBytes: 64 * 1024 };

const REUSED_KEYS = 3;

/**
 * A writer's step in one life of the process. Most steps write a key that is never written again,
 * so that no later write can hide a loss. The others overwrite or remove a few keys of the writer's.
 */
export function writeOf(life, writer, step) {
  const id = `${life}:${writer}:${step}`;
  const value = id.padEnd(50 + ((step * 37 + writer * 101) % 400), '.');
  const durabilityLevel = writer % 4;
  if (step % 4 < 2) return { key: id, value, durabilityLevel };
  const key = `${writer}:${(step >> 2) % REUSED_KEYS}`;
  return { key, value: step % 8 === 7 ? undefined : value, durabilityLevel };
}
