/** What the server has done since it started. */
import type { Status } from './protocol/status.js';

export const DURATION_BOUNDS_MS: readonly number[] = [0.1, 0.5, 1, 5, 10, 50, 100, 500, 1000, 5000];

export class CommandCounters {
  readonly byStatus: Map<Status, number> = new Map();
  /** For each bound, the requests that took longer than the one before; then all that took longer still. */
  readonly byDuration: Float64Array = new Float64Array(DURATION_BOUNDS_MS.length + 1);
  totalMs: number = 0;
}

export class Counters {
  readonly startedAt: number = performance.now();
  readonly commands: Map<string, CommandCounters> = new Map();
  connections: number = 0;
  refusedConnections: number = 0;
  malformedFrames: number = 0;
  failedLogins: number = 0;
  requestsInFlight: number = 0;
  receivedBytes: number = 0;
  sentBytes: number = 0;

  answered(command: string, status: Status, ms: number): void {
    let counters = this.commands.get(command);
    if (counters === undefined) this.commands.set(command, (counters = new CommandCounters()));
    counters.byStatus.set(status, (counters.byStatus.get(status) ?? 0) + 1);
    let place = 0;
    while (place < DURATION_BOUNDS_MS.length && ms > DURATION_BOUNDS_MS[place]!) place++;
    counters.byDuration[place]!++;
    counters.totalMs += ms;
  }
}
