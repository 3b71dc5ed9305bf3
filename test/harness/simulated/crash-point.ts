import type { Call } from '../machine/disk.js';
import type { Image } from '../machine/image.js';
import type { Machine } from '../machine/machine.js';

/** An instant at which a machine could have crashed. It is crashed there later, on a copy. */
export interface CrashPoint {
  image: Image;
  nowMs: number;
  /** How far the workload had got, in entries of its journal. */
  at: number;
  /** The call that was about to take effect, unless the workload had ended. */
  call: Call | undefined;
  hasLossyCache: boolean;
}

/**
 * Notes a point before each call that changes anything, until the returned function is called. A
 * crash at a read would leave the same disk as one at the next change, with no more acknowledged.
 */
export function recordCrashPoints(machine: Machine, progress: () => number): () => CrashPoint[] {
  const { disk, clock } = machine;
  const points: CrashPoint[] = [];
  const note = (call: Call | undefined): void => {
    const { hasLossyCache } = machine;
    points.push({
      image: machine.image(),
      nowMs: clock.now(),
      at: progress(),
      call,
      hasLossyCache,
    });
  };
  disk.beforeChange = note;
  return () => {
    disk.beforeChange = undefined;
    note(undefined);
    return points;
  };
}

export function describePoint({ call }: CrashPoint): string {
  return call === undefined ? 'at the end' : `before ${call.kind} ${call.path}`;
}
