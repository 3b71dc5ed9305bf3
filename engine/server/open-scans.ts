/** One connection's scans, and the bounds on what they hold. */
import { randomBytes } from 'node:crypto';
import type { DocumentWalk } from '../scan/document-walk.js';
import type { Copy } from './copy.js';
import { Refusal, shuttingDown, Status } from './protocol/status.js';

export const SCAN_ID_BYTES: number = 16;
const SCANS_MAX: number = 256;
/** One sample alone may be larger. */
const SAMPLED_KEYS_MAX: number = 1_000_000;
const ABANDONED_MS: number = 60_000;

export interface OpenScan {
  copy: Copy;
  walk: DocumentWalk;
  idsOnly: boolean;
  withXattrs: boolean;
  isSample: boolean;
  /** Those that it keeps in memory. A range keeps none. */
  sampledKeys: number;
  itemsSent: number;
}

export class OpenScans {
  /** Set when the server is stopping. Those that are open go on. */
  refusesNew: boolean = false;
  /** A scan has no timer while a request is reading it. */
  readonly #scans: Map<string, { scan: OpenScan; cancelTimer?: () => void }> = new Map();

  /** Returns its id. */
  add(scan: OpenScan): Buffer {
    if (this.refusesNew) throw shuttingDown();
    if (this.#scans.size === SCANS_MAX) {
      throw new Refusal(Status.Busy, `a connection may have ${SCANS_MAX} scans open`);
    }
    let held = 0;
    for (const open of this.#scans.values()) held += open.scan.sampledKeys;
    if (held > 0 && scan.sampledKeys > 0 && held + scan.sampledKeys > SAMPLED_KEYS_MAX) {
      throw new Refusal(Status.Busy, `a connection's samples may have ${SAMPLED_KEYS_MAX} keys`);
    }
    const id = randomBytes(SCAN_ID_BYTES);
    id[0] = Number(scan.isSample);
    this.#scans.set(id.toString('hex'), { scan });
    this.putBack(id.toString('hex'));
    return id;
  }

  /** For one reader, who then puts it back or removes it. */
  take(id: string): OpenScan {
    const open = this.#scans.get(id);
    if (open === undefined) throw noSuchScan();
    if (open.cancelTimer === undefined) throw new Refusal(Status.Busy, 'the scan is being read');
    open.cancelTimer();
    open.cancelTimer = undefined;
    return open.scan;
  }

  peek(id: string): OpenScan | undefined {
    return this.#scans.get(id)?.scan;
  }

  /** For a wait in which the server reads nothing from the client, which then cannot ask for its batches. */
  keepThrough(wait: Promise<unknown>): void {
    for (const { scan } of this.#scans.values()) void scan.copy.scanGate.holdFor(wait);
  }

  putBack(id: string): void {
    const open = this.#scans.get(id);
    if (open === undefined) return;
    const { clock } = open.scan.copy.store.runtime;
    open.cancelTimer = clock.after(ABANDONED_MS, () => this.remove(id), { keepAlive: false });
  }

  /** Whether it was there. */
  remove(id: string): boolean {
    this.#scans.get(id)?.cancelTimer?.();
    return this.#scans.delete(id);
  }

  clear(): void {
    for (const id of this.#scans.keys()) this.remove(id);
  }
}

/** Any node can tell, though it has never had the scan. */
export function isIdOfSample(id: Buffer): boolean {
  return id[0] === 1;
}

export function noSuchScan(): Refusal {
  return new Refusal(Status.NotFound, 'this connection has no such scan');
}
