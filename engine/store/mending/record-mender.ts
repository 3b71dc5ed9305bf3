/**
 * Mends a record, as a rule from another copy of the store, and gives this copy's records to others.
 *
 * Invariant: a mend puts back the very bytes that were first written, where they were. So no offset,
 * index, pin or account changes, and there is nothing for a crash to leave half done.
 */
import type { FailoverLog } from '../../../format/manifest.js';
import { CorruptionError, SyncFailedError } from '../../../format/storage-errors.js';
import { typedError } from '../../../wal/io/disk.js';
import { applyPatch } from '../../../wal/io/file-patch.js';
import type { RecordId } from '../../../wal/scrub/findings.js';
import type { Health } from '../../../wal/tasks/health.js';
import { commonSeqno } from '../history/failover-log.js';
import { UNKNOWN_KIND } from '../keys/log-tail.js';
import type { VBucket } from '../keys/vbucket.js';
import type { Role } from '../role.js';
import { type LateReplayDeps, replayLate } from './late-replay.js';
import {
  type Donation,
  donationIn,
  type Restoration,
  Restorer,
  type RestorerDeps,
} from './restorer.js';
import {
  encodeHead,
  headIn,
  isSameWrite,
  type Listed,
  StoredRevisions,
} from './stored-revisions.js';

export interface RecordRequest extends RecordId {
  /** The vBucket's, in the copy that asks. It says which history the seqno counts in. */
  log: FailoverLog;
  /** Its own head of the record, or no bytes if that is damaged. With one, any record of the same write will do. */
  head: Buffer;
}

/** Another copy of the store, for as long as it is connected. */
export interface Donor {
  /** Gives the record with its own value, or undefined. It never rejects. */
  fetch(request: RecordRequest): Promise<Buffer | undefined>;
}

export interface MendOutcome {
  /**
   * A record that a compaction has dropped is `gone`. One that no connected copy has intact is
   * `lacking`. One that is `unmended` could not be read, placed or written here.
   */
  state: 'intact' | 'mended' | 'gone' | 'lacking' | 'unmended';
  /** Whenever an intact one was found, here or elsewhere. */
  value?: Buffer;
}

export interface RecordMenderDeps extends RestorerDeps, LateReplayDeps {
  health: Health;
  role: Role;
}

export class RecordMender {
  readonly donors: Set<Donor> = new Set();
  readonly revisions: StoredRevisions;
  readonly #deps: RecordMenderDeps;
  readonly #restorer: Restorer;
  readonly #onDamage: (damage: CorruptionError, id: RecordId) => void;

  /** `onDamage` hears of each damaged record that it reads. */
  constructor(deps: RecordMenderDeps, onDamage: (damage: CorruptionError, id: RecordId) => void) {
    this.#deps = deps;
    this.#onDamage = onDamage;
    this.revisions = new StoredRevisions(deps);
    this.#restorer = new Restorer(deps, this.revisions);
  }

  /** An intact record of this copy that is surely of the write that the other copy asks for. */
  async give({ vbucket: id, seqno, log, head }: RecordRequest): Promise<Buffer | undefined> {
    const { vbuckets, versions } = this.#deps;
    const vbucket = vbuckets[id]!;
    const record = await this.revisions.withSeqno(vbucket, seqno, (listed) => {
      const own = { log: versions.current.failoverLogs[id]!, highSeqno: seqno };
      const isCommon = commonSeqno(own, { log, highSeqno: seqno }) === seqno;
      return listed && isCommon ? this.#read(listed) : undefined;
    });
    // A copy that missed a commit, or made its own, still has the value in the prepare.
    const theirs = headIn(head);
    return record ?? (theirs && this.revisions.sameWriteAs(vbucket, theirs));
  }

  /** It never rejects. */
  async mend(id: RecordId): Promise<MendOutcome> {
    const outcome: MendOutcome = { state: 'unmended' };
    try {
      const isCorrected = await this.#correctHead(id);
      const state = await this.#mend(id, outcome);
      outcome.state = isCorrected && state === 'intact' ? 'mended' : state;
    } catch (cause) {
      const { health } = this.#deps;
      const error = typedError(cause);
      // The page cache may now show bytes that the disk does not have.
      if (error instanceof SyncFailedError) health.fail(error);
      else if (error instanceof CorruptionError) health.noteIfDamage(error);
      else health.notify(health.noteIfBug(error));
    }
    return outcome;
  }

  /** Mends a head in the log that has one wrong byte, with no other copy. Gives whether there was one. */
  async #correctHead(id: RecordId): Promise<boolean> {
    const { runtime, vbuckets, health } = this.#deps;
    const vbucket = vbuckets[id.vbucket]!;
    if (id.seqno <= vbucket.segment.summary.highSeqno) return false;
    const written = await this.revisions.withSeqno(vbucket, id.seqno, (listed) => {
      if (listed === undefined || this.revisions.headOf(listed) !== undefined) return undefined;
      const bytes = this.revisions.correctedHeadOf(listed);
      if (bytes === undefined || health.failure !== undefined) return undefined;
      const { path, position } = listed;
      this.#onDamage(new CorruptionError(path, position, 'bad record header'), id);
      const patch = { path, position, bytes };
      // The turn ends with the write. Its sync holds up no other work.
      return { synced: applyPatch(runtime.disk, patch, () => this.#revive(vbucket)) };
    });
    await written?.synced;
    return written !== undefined;
  }

  async #mend(id: RecordId, outcome: MendOutcome): Promise<MendOutcome['state']> {
    const { vbuckets, versions, health } = this.#deps;
    const vbucket = vbuckets[id.vbucket]!;
    const logOf = (): FailoverLog => versions.current.failoverLogs[id.vbucket]!;
    const found = await this.revisions.withSeqno(
      vbucket,
      id.seqno,
      (listed) =>
        listed && {
          listed,
          log: logOf(),
          head: this.revisions.headOf(listed),
          own: this.#read(listed),
          lenderSeqno: this.revisions.damagedLenderOf(listed),
        },
    );
    if (found === undefined) return 'gone';
    if (found.own !== undefined) {
      outcome.value = donationIn(found.own)?.value;
      return 'intact';
    }
    const request = {
      ...id,
      log: found.log,
      head: found.head ? encodeHead(found.head) : Buffer.alloc(0),
    };
    const fits = (given: Donation): boolean =>
      found.head ? isSameWrite(found.head, given) : this.revisions.isListedAs(found.listed, given);
    const donation = await Promise.any(
      [...this.donors].map(async (donor) => {
        const bytes = await donor.fetch(request);
        const given = bytes && donationIn(bytes);
        return given && fits(given) ? given : Promise.reject();
      }),
    ).catch(() => undefined);
    if (donation === undefined) return 'lacking';
    outcome.value = donation.value;
    // Only the prepare's head says where the value of a commit lies.
    if (found.head === undefined && found.lenderSeqno !== undefined)
      await this.mend({ ...id, seqno: found.lenderSeqno });
    const pointer = await this.#restorer.findPointer(found.listed, donation);
    const { state } = await this.revisions.withSeqno(vbucket, id.seqno, (listed) => {
      if (listed === undefined) return { state: 'gone' as const };
      // A rollback may have given the seqno to another record meanwhile.
      const [then, now] = [found.log, logOf()].map((log) => ({ log, highSeqno: id.seqno }));
      const head = this.revisions.headOf(listed);
      const isSame = head
        ? isSameWrite(head, donation)
        : commonSeqno(then!, now!) === id.seqno && this.revisions.isListedAs(listed, donation);
      const restoration = isSame && this.#restorer.restore(listed, donation, pointer);
      if (!restoration || health.failure !== undefined) return { state: 'unmended' as const };
      // The turn ends with the writes. Their syncs hold up no other work.
      return { state: this.#write(listed, restoration) };
    });
    return state;
  }

  async #write(listed: Listed, restoration: Restoration): Promise<'mended'> {
    const { disk } = this.#deps.runtime;
    const { vbucket, entry, path, position } = listed;
    const [value, head] = restoration.patches;
    let headSync: Promise<void> | undefined;
    const onMended = (): void => {
      if (entry.kind === UNKNOWN_KIND) {
        replayLate(this.#deps, listed, restoration);
        this.#deps.loader.condemn(vbucket, new CorruptionError(path, position, AWAITS_REOPENING));
      }
      this.#revive(vbucket);
    };
    const valueSync = applyPatch(disk, value, () => (headSync = applyPatch(disk, head, onMended)));
    for (const each of await Promise.allSettled([valueSync, headSync]))
      if (each.status === 'rejected') throw each.reason;
    return 'mended';
  }

  /** Open prepares are taken up only as an active copy opens, so a vBucket that has any must go on failing until then. */
  #revive(vbucket: VBucket): void {
    const { role, loader } = this.#deps;
    // The file may have been made anew.
    vbucket.closeReader();
    vbucket.headsMended();
    if (role.isReplica || vbucket.summary.preparedBytes === 0 || vbucket.tail.firstUnknown !== -1)
      loader.forgetDamage(vbucket);
  }

  #read(listed: Listed): Buffer | undefined {
    const read = this.revisions.read(listed);
    if (!(read instanceof CorruptionError)) return read;
    return void this.#onDamage(read, { vbucket: listed.vbucket.id, seqno: listed.entry.seqno });
  }
}

const AWAITS_REOPENING: string =
  'it has been mended, but its vBucket has an unfinished durable write: open the store again';
