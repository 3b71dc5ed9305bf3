/** A `settledb replica` process on a loopback port. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

export const BIN: string = fileURLToPath(new URL('../engine/cli/main.js', import.meta.url));

export interface ReplicaProcess {
  dir: string;
  address: string;
  /** Its standard error, once it has ended. */
  errors: Promise<string>;
  /** Gives its exit code. */
  stop(): Promise<number | null>;
}

export async function startReplica(
  dir: string,
  secret: string,
  args: string[] = [],
): Promise<ReplicaProcess> {
  const child = spawn(process.execPath, [BIN, 'replica', dir, '--port', '0', ...args], {
    env: { SETTLEDB_REPLICA_SECRET: secret },
  });
  const kill = (): boolean => child.kill();
  process.once('exit', kill);
  const ended = once(child, 'close').finally(() => process.off('exit', kill));
  const errors = text(child.stderr);
  const stop = async (): Promise<number | null> => {
    kill();
    await ended;
    return child.exitCode;
  };
  for await (const line of createInterface({ input: child.stdout })) {
    return { dir, address: line.replace('Listening on ', ''), errors, stop };
  }
  throw new Error(`the replica did not start: ${await errors}`);
}
