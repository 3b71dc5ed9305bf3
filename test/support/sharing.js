// Several buckets on one folder, in this process and in others.
import { on } from 'node:events';
import { open } from 'settledb';
import { program, start } from './child.js';
import { storePath } from './store.js';

export const SHARED = { shared: true, vbuckets: 4, cacheBytes: 1 << 20 };

/**
 * Runs `work` on a new folder, and then closes whatever it has opened. `join(options)` gives a bucket in
 * this process, and `spawn(options, uid)` one in another, whose `run(source)` runs code there.
 */
export async function inSharedFolder(work, dir = storePath()) {
  const [buckets, children] = [[], []];
  const join = async (options = SHARED) => {
    const bucket = await open(dir, options);
    buckets.push(bucket);
    return Object.assign(bucket, { docs: bucket.defaultCollection() });
  };
  const spawn = async (options = SHARED, ...uid) => {
    const { child, lines, ended } = start(program('shares', dir, JSON.stringify(options), ...uid));
    children.push({ child, ended });
    child.stdin.on('error', () => {});
    const answers = on(lines, 'line');
    const next = async () => JSON.parse((await answers.next()).value[0]);
    const run = async (source) => {
      child.stdin.write(`${source.replaceAll('\n', ' ')}\n`);
      const { result, error, message } = await next();
      if (error !== undefined) throw Object.assign(new Error(message), { name: error });
      return result;
    };
    const kill = () => (child.kill('SIGKILL'), ended);
    return { child, ended, run, kill, opened: await next() };
  };
  try {
    await work({ dir, join, spawn });
  } finally {
    for (const { child } of children) child.kill('SIGKILL');
    await Promise.all(children.map(({ ended }) => ended));
    for (const bucket of buckets.reverse()) await bucket.close();
  }
}
