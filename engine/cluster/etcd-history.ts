/**
 * Tells an etcd that has been restored from a backup. Going on with it would give out epochs and
 * collection ids a second time, and count on members that have since been replaced.
 */
import type { Catalog } from '../../format/manifest.js';
import type { SurveyedCopy } from './copy-survey.js';
import { ClusterError } from './errors.js';
import { shardNames, type View } from './view.js';

/** Whether changes to collections can have led from `earlier` to `later`. An id is never used again. */
export function catalogFollows(later: Catalog, earlier: Catalog): boolean {
  if (later.uid < earlier.uid || later.nextId < earlier.nextId) return false;
  const [laterNames, earlierNames] = [namesById(later), namesById(earlier)];
  if (later.uid === earlier.uid && laterNames.size !== earlierNames.size) return false;
  return [...laterNames].every(
    ([id, name]) => id >= earlier.nextId || earlierNames.get(id) === name,
  );
}

function namesById({ scopes }: Catalog): Map<number, string> {
  return new Map(
    scopes.flatMap((scope) =>
      scope.collections.map(({ id, name }) => [id, `${scope.name}.${name}`]),
    ),
  );
}

/** etcd's own revision does not tell, since other keys may have taken it past `known` again. */
export function isViewBehind(view: View, known: View): boolean {
  return (
    view.revision < known.revision ||
    view.shards.some(({ number, epoch, revision }) => {
      const before = known.shards[number]!;
      return epoch < before.epoch || revision < before.revision;
    }) ||
    !catalogFollows(view.catalog, known.catalog)
  );
}

/** Every epoch and catalog is in etcd before it is in a copy. `view` must be newer than the copies. */
export function checkEtcdHasKeptUp(
  view: View,
  copies: readonly SurveyedCopy[],
  path: string,
): void {
  const ahead = copies.filter(
    ({ shard, knownEpoch, catalog }) =>
      knownEpoch > view.shards[shard]!.epoch || !catalogFollows(view.catalog, catalog),
  );
  if (ahead.length === 0) return;
  throw new ClusterError(
    `etcd is older than ${path}, as after a restore of etcd: it does not know of changes to ${shardNames(ahead.map(({ shard }) => shard))}. Stop every node, run settledb cluster repair on each one's folder, and start them again`,
  );
}

/** A folder that is still to be read may have the newest copy of any shard. */
export function checkRepairIsOver({ unrepaired }: View): void {
  if (unrepaired.length === 0) return;
  throw new ClusterError(
    `etcd is being repaired: run settledb cluster repair on the folder of node ${unrepaired.join(' and of node ')}`,
  );
}
