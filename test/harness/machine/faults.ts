/** The ways in which a disk that stays powered goes wrong. */
import type { Random } from '../random.js';
import type { CallKind, SimulatedDisk } from './disk.js';

/** The calls that each error can come from. EIO can come from any. */
const FAILING_CALLS = {
  EIO: undefined,
  ENOSPC: ['create', 'write', 'sync', 'makeDirectory', 'rename'],
  EMFILE: ['open', 'create', 'list'],
} as const satisfies Record<string, readonly CallKind[] | undefined>;

export interface FaultPlan {
  /** `full` leaves no room for files to grow. The others fail calls with that error. */
  error: keyof typeof FAILING_CALLS | 'full';
  /** Narrows the fault to one kind of call. */
  only?: CallKind;
  /** How many calls of any kind go by first. */
  after: number;
  /** How many calls fail before the disk heals by itself. */
  count: number;
}

export function randomFault(random: Random, expectedCalls: number): FaultPlan {
  const error = random.pick(['EIO', 'EIO', 'ENOSPC', 'EMFILE', 'full'] as const);
  const aimsAtOneKind = error === 'EIO' && random.chance(0.6);
  return {
    error,
    only: aimsAtOneKind
      ? random.pick(['sync', 'sync', 'syncDirectory', 'write', 'rename', 'remove'] as const)
      : undefined,
    after: random.integer(0, expectedCalls),
    count: random.pick([1, 1, 2, 5, 20, Infinity]),
  };
}

export function injectFault(disk: SimulatedDisk, { error, only, after, count }: FaultPlan): void {
  const failuresMax = disk.failures.length + count;
  let calls = 0;
  disk.fault = ({ kind }) => {
    if (disk.failures.length >= failuresMax) return void disk.heal();
    if (calls++ < after) return undefined;
    if (error === 'full') {
      if (disk.capacityBytes === Infinity) disk.capacityBytes = disk.files.usedBytes;
      return undefined;
    }
    const kinds: readonly CallKind[] | undefined = only ? [only] : FAILING_CALLS[error];
    return kinds === undefined || kinds.includes(kind) ? error : undefined;
  };
}

export function describeFault({ error, only, after, count }: FaultPlan): string {
  const what = error === 'full' ? 'a full disk' : `${error}${only ? ` on ${only}` : ''}`;
  return `${what} after ${after} calls${count === Infinity ? '' : `, ${count} at most`}`;
}
