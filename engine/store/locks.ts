/** Pessimistic locks. They live in memory only, and take no seqno or rev. */
import { formatCas } from '../../format/cas.js';
import { CasMismatchError, DocumentNotLockedError } from '../../format/errors.js';
import { type DocumentView, keep, viewOf } from './document-view.js';
import { KeyCall } from './key-call.js';
import { claimIdleKey, claimKey, notFound, type Target } from './key-claim.js';
import type { Entry } from './key-table.js';
import type { StoreParts } from './store-parts.js';
import type { Task, WriteControls } from './task.js';
import type { VBucket } from './vbucket.js';

const LOCK_SECONDS_MAX: number = 30;
const LOCK_SECONDS_DEFAULT: number = 15;
const TOP_BIT: bigint = 1n << 63n;

/** Gives the document, with the lock's CAS in place of its own. */
export function lockTask(
  parts: StoreParts,
  target: Target,
  controls: WriteControls,
  seconds: number,
): Task<DocumentView> {
  return new KeyCall(parts, target.key, controls, (task, nowMs) => {
    const claim = claimKey(parts, task, target);
    if (claim === undefined) return undefined;
    if (!claim.exists) throw notFound(target.key);
    const { vbucket, entry } = claim;
    const { casClock, runtime } = parts.state;
    const document = keep(viewOf(parts.reader.read(vbucket, entry), vbucket));

    casClock.tick(nowMs);
    document.cas = formatCas(casClock.casSeconds, casClock.casNanos);
    const heldSeconds = seconds > 0 && seconds <= LOCK_SECONDS_MAX ? seconds : LOCK_SECONDS_DEFAULT;
    const lapse = (): void => unlockKey(parts, vbucket, entry);
    vbucket.lock(entry, {
      cas: document.cas,
      cancelLapse: runtime.clock.after(1000 * heldSeconds, lapse, { keepAlive: false }),
    });
    return document;
  });
}

export function unlockTask(parts: StoreParts, target: Target, controls: WriteControls): Task<true> {
  const { key, cas } = target;
  return new KeyCall<true>(parts, key, controls, (task) => {
    const claim = claimIdleKey(parts, task, { ...target, cas: undefined });
    if (claim === undefined) return undefined;
    if (!claim.exists) throw notFound(key);
    const lock = claim.vbucket.lockOn(claim.entry);
    if (lock === undefined) {
      throw new DocumentNotLockedError(`document ${JSON.stringify(key)} is not locked`);
    }
    if (lock.cas !== cas) {
      throw new CasMismatchError(`document ${JSON.stringify(key)} is locked with another CAS`);
    }
    unlockKey(parts, claim.vbucket, claim.entry);
    return true;
  });
}

export function unlockKey({ path }: StoreParts, vbucket: VBucket, entry: Entry): void {
  if (vbucket.unlock(entry)) path.scheduler.wakeWaiters(vbucket, entry);
}

/** What readers get for the CAS of a locked document. No real CAS has the top bit. */
export function decoyCas(
  { state }: StoreParts,
  vbucket: VBucket,
  entry: Entry,
): string | undefined {
  if (vbucket.lockOn(entry) === undefined) return undefined;
  return `${state.runtime.randomBytes(8).readBigUInt64LE() | TOP_BIT}`;
}
