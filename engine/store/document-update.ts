/** A read, a user's function and a write, with the key held from the first to the last. */
import { UnambiguousTimeoutError } from '../../format/errors.js';
import { type DocumentView, keep, viewOf } from './document-view.js';
import { DocumentWrite, type Mutation } from './document-write.js';
import { KeyCall } from './key-call.js';
import {
  type Claim,
  claimKey,
  holdKey,
  needsDocument,
  notFound,
  releaseHold,
  type Target,
} from './key-claim.js';
import type { Change } from './staging.js';
import type { StoreParts } from './store-parts.js';
import type { Revision, WriteControls } from './task.js';

/** As long as the longest lock. Writers behind an update wait with no timeout of their own. */
const HOLD_MS_MAX: number = 30_000;

export async function updateDocument(
  parts: StoreParts,
  target: Target,
  controls: WriteControls,
  update: (current: DocumentView | undefined) => Promise<Change>,
): Promise<Revision> {
  const { scheduler } = parts.path;
  const { claim, current } = await scheduler.submit(
    new KeyCall(parts, target.key, controls, (task) => {
      const found = claimKey(parts, task, target);
      if (found === undefined) return undefined;
      const { vbucket, entry, exists } = found;
      const view = exists ? keep(viewOf(parts.reader.read(vbucket, entry), vbucket)) : undefined;
      holdKey(parts, found);
      return { claim: found, current: view };
    }),
  );

  const holdMs = Math.min(HOLD_MS_MAX, controls.timeoutMs ?? Infinity);
  let cancelLapse: (() => void) | undefined;
  try {
    const change = await new Promise<Change>((resolve, reject) => {
      cancelLapse = parts.state.runtime.clock.after(holdMs, () => {
        const message = `the update of ${JSON.stringify(target.key)} did not return within ${holdMs} ms; nothing was written`;
        reject(new UnambiguousTimeoutError(message));
      });
      update(current).then(resolve, reject);
    });
    return await scheduler.submit(new HeldWrite(parts, { ...target, ...change }, controls, claim));
  } finally {
    cancelLapse?.();
    releaseHold(parts, claim);
  }
}

/** Holding a key does not stop its document from expiring, and readers may have seen it gone. */
class HeldWrite extends DocumentWrite<Revision> {
  readonly #checkStillThere: () => void;

  constructor(parts: StoreParts, mutation: Mutation, controls: WriteControls, claim: Claim) {
    super(parts, mutation, controls, (record) => record, claim);
    this.#checkStillThere = () => {
      const isGone = needsDocument(mutation) && !parts.shows(claim.vbucket, claim.entry);
      if (isGone) throw notFound(mutation.key);
    };
  }

  override attempt(nowMs: number): void {
    this.#checkStillThere();
    super.attempt(nowMs);
  }
}
