/**
 * Holds each filled index against the documents. The entries that the documents should have and those
 * that the runs and the log do have are each summed to a digest, so neither is kept in memory.
 */
import { join } from 'node:path';
import type { Manifest } from '../../format/manifest.js';
import { forEachEntry, hasNull, TupleCoder } from '../../format/order/index-entry.js';
import { KeyChanges } from '../../format/order/key-changes.js';
import type { KeyPage } from '../../format/order/sort-key.js';
import { isPrepare, RecordKind, Datatype } from '../../format/record.js';
import { SEGMENTS_NAME } from '../../wal/folder/store-files.js';
import { copyMerged } from '../../wal/runs/run-merge.js';
import { parsedJson } from '../store/index.js';
import type { Content } from './contents.js';
import { FileFindings } from './findings.js';
import type { KnownCollections } from './known-collections.js';
import { Digest, documentKeyAt, type RunSource } from './run-keys.js';
import { checkedPages } from './run-walk.js';
import type { SeenRecord, Sighting } from './sighting.js';

interface CheckedIndex {
  title: string;
  collectionId: number;
  space: number;
  isUnique: boolean;
  coder: TupleCoder;
  expected: Digest;
  found: Digest;
}

export class IndexCheck {
  readonly #indexes: CheckedIndex[];
  readonly #logged: KeyChanges = new KeyChanges();
  /** By `idOf`. An open prepare has no entries yet, and hides the revision that has. */
  readonly #prepared: Set<string> = new Set();
  /** By `idOf`. Another document may have taken the unique values of one that has expired. */
  readonly #expired: Set<string> = new Set();
  readonly #nowSeconds: number = Date.now() / 1000;

  constructor(listed: Manifest['filledIndexes'], { catalog }: KnownCollections) {
    this.#indexes = catalog.scopes.flatMap((scope) =>
      scope.collections.flatMap((collection) =>
        collection.indexes.flatMap(({ id, name, paths, unique }) => {
          const space = listed.find((each) => each.id === id)?.space;
          if (space === undefined) return [];
          const title = `index "${name}" of ${scope.name}.${collection.name}`;
          const digests = { expected: new Digest(), found: new Digest() };
          return {
            title,
            collectionId: collection.id,
            space,
            isUnique: unique,
            coder: new TupleCoder(paths),
            ...digests,
          };
        }),
      ),
    );
  }

  get isNeeded(): boolean {
    return this.#indexes.length > 0;
  }

  /** Takes the log's records of entries, in their order. */
  addLogged({ file, offset, ...seen }: Sighting, findings: FileFindings): void {
    const entries = 'value' in seen ? seen.value : undefined;
    if (
      entries !== undefined &&
      !forEachEntry(entries, (at) => this.#logged.addPacked(entries, at))
    )
      findings.damage(file, offset, 'the index entries cannot be read');
  }

  /** Takes a key's last revision. */
  addRevision({ header, key }: SeenRecord, content: Content | undefined): void {
    const { kind, collectionId, datatype, expiry } = header;
    const indexes = this.#indexes.filter((index) => index.collectionId === collectionId);
    if (indexes.length === 0) return;
    if (isPrepare(kind)) this.#prepared.add(idOf(collectionId, key));
    if (kind !== RecordKind.Mutation || (datatype & Datatype.Json) === 0) return;
    if (expiry !== 0 && expiry < this.#nowSeconds) this.#expired.add(idOf(collectionId, key));
    const json = parsedJson(content!.body);
    for (const { coder, space, expected } of indexes) {
      for (const tuple of coder.tuplesOf(json))
        expected.add({
          collectionId: space,
          key: Buffer.concat([Buffer.from(tuple, 'latin1'), key]),
        });
    }
  }

  /** Call it once every revision has been added, and only if no file is damaged. */
  async finish(source: Omit<RunSource, 'collectionIds'>, findings: FileFindings): Promise<void> {
    const { disk, place, manifest } = source;
    const report = ({ title }: CheckedIndex, fault: string): void =>
      findings.damage(join(place.folder, SEGMENTS_NAME), 0, `${title} ${fault}`);
    const bySpace = new Map(this.#indexes.map((index) => [index.space, index]));
    let previous: { index: CheckedIndex; tuple: string; key: Buffer } | undefined;
    const add = (bytes: Buffer, at: number): void => {
      const entry = documentKeyAt(bytes, at);
      const index = bySpace.get(entry.collectionId)!;
      const key = entry.key.subarray(index.coder.tupleEnd(entry.key, 0));
      const id = idOf(index.collectionId, key);
      if (this.#prepared.has(id)) return;
      index.found.add(entry);
      const tuple = entry.key.toString('latin1', 0, entry.key.length - key.length);
      if (!index.isUnique || hasNull(tuple) || this.#expired.has(id)) return;
      if (previous?.index === index && previous.tuple === tuple) {
        const [first, second] = [previous.key, key].map((each) => JSON.stringify(`${each}`));
        report(index, `is unique, but ${first} and ${second} have the same value`);
      }
      previous = { index, tuple, key };
    };
    const sources = manifest.runs.map((run) => checkedPages(disk, place, run, new FileFindings()));
    sources.push(onePage(this.#logged.sortAll()));
    try {
      await copyMerged(sources, { keepsRemovals: false, spaces: [...bySpace.keys()] }, { add });
    } finally {
      for (const pages of sources) await pages.return(undefined);
    }
    for (const index of this.#indexes) {
      if (!index.found.equals(index.expected))
        report(index, 'differs from its documents: drop it and create it again');
    }
  }
}

function idOf(collectionId: number, key: Buffer): string {
  return `${collectionId}/${key.toString('latin1')}`;
}

async function* onePage(page: KeyPage): AsyncGenerator<KeyPage, undefined> {
  if (page.starts.length > 0) yield page;
}
