import { InvalidArgumentError } from '../../../format/errors.js';
import type { Requirement } from '../../subdoc/mutation-plan.js';
import { checkBoolean, checkCas, invalid } from '../arguments.js';
import { withCount } from '../counts.js';
import { ON_COLLECTION } from '../calls/table.js';
import type { CollectionRoute } from '../route.js';
import type { UpsertOptions } from '../options.js';
import type { AnyContent, MutationResult } from '../results.js';
import { MutateInSpec, plainSpecs } from './specs.js';

/** What `mutateIn` does about the document itself. The last two imply `createPath`. */
export enum StoreSemantics {
  /** It must exist. */
  Replace = 0,
  /** It is created if it does not exist. */
  Upsert = 1,
  /** It is created, and must not exist. */
  Insert = 2,
}

export interface MutateInOptions extends Omit<UpsertOptions, 'transcoder'> {
  storeSemantics?: StoreSemantics;
  /** @deprecated Use `StoreSemantics.Upsert`. */
  upsertDocument?: boolean;
}

export interface MutateInResultEntry {
  /** A counter's new value, rounded beyond 2^53. Undefined for other specs. */
  value: AnyContent;
  /** Not enumerable, since `JSON.stringify` throws on a bigint. */
  exactValue?: bigint;
}

export interface MutateInResult extends MutationResult {
  /** One entry for each spec, in their order. */
  content: MutateInResultEntry[];
}

const REQUIREMENTS: ReadonlyMap<StoreSemantics, Requirement> = new Map([
  [StoreSemantics.Replace, 'present'],
  [StoreSemantics.Upsert, 'either'],
  [StoreSemantics.Insert, 'absent'],
]);

/** @internal */
export async function mutateIn(
  route: CollectionRoute,
  key: string,
  specs: readonly MutateInSpec[],
  options: MutateInOptions,
): Promise<MutateInResult> {
  route.checkHasNoSchema('mutateIn');
  const requires = requirementOf(options);
  const plain = plainSpecs(specs, MutateInSpec);
  const { result, counts } = await route.call(
    ON_COLLECTION.mutateIn,
    key,
    plain,
    requires,
    options,
  );
  return { ...result, content: plain.map((_, index) => entryOf(counts.get(index))) };
}

function requirementOf({ storeSemantics, upsertDocument, cas }: MutateInOptions): Requirement {
  const upserts = checkBoolean('upsertDocument', upsertDocument, false);
  const semantics = storeSemantics ?? (upserts ? StoreSemantics.Upsert : StoreSemantics.Replace);
  const requires = REQUIREMENTS.get(semantics);
  if (requires === undefined) {
    throw invalid('storeSemantics', 'StoreSemantics.Replace, Upsert or Insert', semantics);
  }
  if (requires !== 'present' && checkCas(cas) !== undefined) {
    throw new InvalidArgumentError(
      `cas names a document that exists, so it cannot go with StoreSemantics.${StoreSemantics[semantics]}`,
    );
  }
  return requires;
}

function entryOf(count: bigint | undefined): MutateInResultEntry {
  return count === undefined ? { value: undefined } : withCount({}, count);
}
