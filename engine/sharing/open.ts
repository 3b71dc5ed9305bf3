/** `open` and `promote`. */
import { type FolderInUseError, ReadOnlyError } from '../../format/storage-errors.js';
import { Bucket, bucketRouteOf } from '../api/bucket.js';
import { BucketContext } from '../api/bucket-context.js';
import { ON_BUCKET } from '../api/calls/table.js';
import {
  type OpenOptions,
  type OpenPlan,
  planOpen,
  promoteOn,
  type PromoteOptions,
} from '../api/open.js';
import { Route } from '../api/route.js';
import { nodeRuntime } from '../runtime/node-runtime.js';
import type { Runtime } from '../runtime/runtime.js';
import { settingsEdit } from '../store/index.js';
import { becomeOwner, findOwner, welcomeOthers } from './find-owner.js';
import type { Connection } from './handshake.js';
import { Link } from './link.js';
import { keepAlive } from '../../wal/io/clock.js';

/** Time for an owner to finish opening or closing. */
const ATTACH_MS_DEFAULT: number = 10_000;
/** Even with no time to wait, an owner gets this long to answer. */
const ANSWER_MS_MIN: number = 1000;
/** A reader or a command that loses its owner gives a service this long to come back. */
const DEFERENCE_MS: number = 2000;

/** Opens the store in `folder`, recovering it if need be, or creates one there. */
export async function open(folder: string | URL, options?: OpenOptions): Promise<Bucket> {
  const plan = planOpen(folder, options);
  if (plan.isShared || plan.storeOptions.readOnly) return ownOrAttach(plan, options?.lockTimeout);
  return new Bucket(Route.to(await becomeOwner(nodeRuntime(), plan)));
}

/** @internal Like `shared`, but it takes over only if it has to, and puts no socket in the folder. */
export async function openForCommand(folder: string, options: OpenOptions): Promise<Bucket> {
  return ownOrAttach(planOpen(folder, options), options.lockTimeout);
}

/**
 * Makes the replica in `folder` the active copy, and opens it. Give the other copies as `replicas`:
 * it fences them against the old active copy, and first takes any newer writes that they have.
 * It must hear from half of the copies, counting its own, unless it is given `force`.
 */
export async function promote(folder: string | URL, options?: PromoteOptions): Promise<Bucket> {
  const bucket = await promoteOn(nodeRuntime(), folder, options);
  await welcomeOthers(
    bucketRouteOf(bucket).ownContext,
    planOpen(folder, { shared: options?.shared }),
  );
  return bucket;
}

async function ownOrAttach(plan: OpenPlan, timeoutMs: number = ATTACH_MS_DEFAULT): Promise<Bucket> {
  const runtime = nodeRuntime();
  const found = await findInTime(runtime, plan, Math.max(ANSWER_MS_MIN, timeoutMs));
  if (found instanceof BucketContext) return new Bucket(Route.to(found));
  const { readOnly = false, onError } = plan.storeOptions;
  const isEager = plan.isShared && !readOnly;
  // Settings and collections are made once. A later process may have changed them by the time that this one takes over.
  const later = {
    ...plan,
    collections: [],
    storeOptions: { ...plan.storeOptions, create: false, settings: {} },
  };
  const route = new Route(runtime, plan.path);
  const link = (route.link = new Link(route, {
    isReadOnly: readOnly,
    isEager,
    findOwner: (signal) =>
      findOwner(runtime, later, { signal, deferMs: isEager ? 0 : DEFERENCE_MS }),
    onError,
  }));
  try {
    await link.start(found);
    await configure(route, plan);
  } catch (error) {
    // The first error is the one that explains why the open failed.
    await route.close().catch(() => undefined);
    throw error;
  }
  return new Bucket(route);
}

async function findInTime(
  runtime: Runtime,
  plan: OpenPlan,
  timeoutMs: number,
): Promise<Connection | BucketContext> {
  const timeout = new AbortController();
  const cancelTimer = runtime.clock.after(timeoutMs, () => timeout.abort());
  let inUse!: FolderInUseError;
  const onInUse = (error: FolderInUseError): void => void (inUse = error);
  const letProcessEnd = keepAlive(runtime.clock);
  const found = await findOwner(runtime, plan, { signal: timeout.signal, onInUse }).finally(() => {
    cancelTimer();
    letProcessEnd();
  });
  if (found !== undefined) return found;
  inUse.message += `, and nobody there let this bucket attach within ${timeoutMs} ms`;
  throw inUse;
}

async function configure(route: Route, { storeOptions, collections }: OpenPlan): Promise<void> {
  const { readOnly, settings } = storeOptions;
  if (!readOnly) return route.call(ON_BUCKET.configure, settings, collections);
  if (
    settingsEdit(route.folder, await route.call(ON_BUCKET.settings), settings).settings !==
    undefined
  )
    throw new ReadOnlyError(
      `the settings of ${route.folder} differ from those given, and readOnly cannot change them`,
    );
}
