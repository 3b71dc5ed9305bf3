/** Holds the runs against one vBucket's segment. Where the segment is damaged, they name what it has lost. */
import { join } from 'node:path';
import { hashKey } from '../../format/key-hash.js';
import { SEGMENTS_NAME } from '../../wal/folder/store-files.js';
import type { FileFindings } from './findings.js';
import type { KnownCollections } from './known-collections.js';
import { type RevisionTable, Standing } from './revision-table.js';
import { type DocumentKey, RunKeys, type RunSource } from './run-keys.js';
import type { VBucketHistory } from './vbucket-history.js';

export class OrderCheck {
  readonly #source: RunSource;
  readonly #keys: RunKeys;
  readonly #collections: KnownCollections;
  readonly #findings: FileFindings;

  static async begin(
    store: Omit<RunSource, 'collectionIds'>,
    collections: KnownCollections,
    findings: FileFindings,
  ): Promise<OrderCheck> {
    const source = { ...store, collectionIds: collections.ids };
    return new OrderCheck(source, await RunKeys.read(source, findings), collections, findings);
  }

  private constructor(
    source: RunSource,
    keys: RunKeys,
    collections: KnownCollections,
    findings: FileFindings,
  ) {
    this.#source = source;
    this.#keys = keys;
    this.#collections = collections;
    this.#findings = findings;
  }

  /** `history` has had the vBucket's segment, and nothing of the log. */
  async check(vbucket: number, history: VBucketHistory): Promise<void> {
    const keys = this.#keys;
    if (history.nameless.length > 0) await this.#nameByHash(vbucket, history);
    if (!keys.isSound) return;
    if (history.doubtBeforeCommit > 0) return this.#addLosses(vbucket, history.table);
    if (!keys.areExactly(vbucket, this.#documentsIn(history.table)))
      await this.#reportDifference(vbucket, history.table);
  }

  async #nameByHash(vbucket: number, history: VBucketHistory): Promise<void> {
    const { hashSeed } = this.#source.manifest;
    const hashes = new Set(history.nameless.map(({ hash }) => hash));
    for (const { collectionId, key } of await this.#keys.of(vbucket)) {
      if (hashes.has(hashKey(hashSeed, collectionId, key, 0, key.length)))
        history.table.obtain(collectionId, key);
    }
    history.nameByHash();
  }

  /** A document that the runs have and the segment has not was in one of its holes. */
  async #addLosses(vbucket: number, table: RevisionTable): Promise<void> {
    const { checkpointedCommit: commit } = this.#source.manifest;
    for (const { collectionId, key } of await this.#keys.of(vbucket)) {
      const row = table.obtain(collectionId, key);
      if (!table.isLive(row))
        table.setRevision(row, { standing: Standing.Unreadable, commit, weight: 0 });
    }
  }

  /** It names the first key that differs. */
  async #reportDifference(vbucket: number, table: RevisionTable): Promise<void> {
    const report = (verb: string, { collectionId, key }: DocumentKey, rest: string): void => {
      const { scope, name } = this.#collections.placeOf(collectionId);
      const reason = `the runs ${verb} the key ${JSON.stringify(key.toString())} of ${scope}.${name}, ${rest}`;
      this.#findings.damage(join(this.#source.place.folder, SEGMENTS_NAME), 0, reason);
    };
    const isInRuns = new Uint8Array(table.count);
    for (const each of await this.#keys.of(vbucket)) {
      const row = table.find(each.collectionId, each.key);
      if (row === undefined || !table.isLive(row))
        return report('have', each, 'which no document has');
      isInRuns[row] = 1;
    }
    for (const each of this.#documentsIn(table)) {
      if (isInRuns[each.row] === 0) return report('lack', each, 'so scans miss its document');
    }
  }

  *#documentsIn(table: RevisionTable): Generator<DocumentKey & { row: number }> {
    for (let row = 0; row < table.count; row++) {
      const collectionId = table.collectionId(row);
      if (table.isLive(row) && this.#collections.isNamed(collectionId))
        yield { row, collectionId, key: table.key(row) };
    }
  }
}
