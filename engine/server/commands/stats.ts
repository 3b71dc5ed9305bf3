/** STAT, under the names that Couchbase's tools know. Each node speaks for itself. */
import { createRequire } from 'node:module';
import type { Request } from '../protocol/frame.js';
import { Refusal, Status } from '../protocol/status.js';
import type { Service } from '../service.js';
import type { Session } from '../session.js';

const { version } = createRequire(import.meta.url)('settledb/package.json') as { version: string };

type Stat = [name: string, value: string | number];

/** By the key that asks for each. */
const GROUPS: ReadonlyMap<string, (service: Service) => Stat[]> = new Map([
  ['', (service: Service) => [...serverStats(service), ...bucketStats(service)]],
  ['vbucket', vbucketStates],
]);

/** Each statistic is a reply of its own, with its name as the key. An empty reply ends them. */
export function stat(request: Request, session: Session): Buffer {
  const group = GROUPS.get(request.keyText);
  if (group === undefined) {
    throw new Refusal(Status.NotFound, 'the only group of statistics with a name is "vbucket"');
  }
  const replies = group(session.service).map(([name, value]) =>
    session.reply(request, { key: Buffer.from(name), value: Buffer.from(`${value}`) }),
  );
  return Buffer.concat([...replies, session.reply(request)]);
}

function serverStats({ counters }: Service): Stat[] {
  const answered = (commands: readonly string[], status?: Status): number =>
    sum(
      commands.flatMap((command) =>
        [...(counters.commands.get(command)?.byStatus ?? [])].map(([each, count]) =>
          each === (status ?? each) ? count : 0,
        ),
      ),
    );
  return [
    ['pid', process.pid],
    ['uptime', Math.floor((performance.now() - counters.startedAt) / 1000)],
    ['time', Math.floor(Date.now() / 1000)],
    ['version', `${version}-settledb`],
    ['curr_connections', counters.connections],
    ['rejected_conns', counters.refusedConnections],
    ['auth_errors', counters.failedLogins],
    ['bytes_read', counters.receivedBytes],
    ['bytes_written', counters.sentBytes],
    ['cmd_total_ops', answered([...counters.commands.keys()])],
    ['cmd_get', answered(['get'])],
    ['get_hits', answered(['get'], Status.Success)],
    ['get_misses', answered(['get'], Status.NotFound)],
    ['cmd_set', answered(['upsert', 'insert', 'replace', 'append', 'prepend'])],
    ['delete_hits', answered(['remove'], Status.Success)],
    ['delete_misses', answered(['remove'], Status.NotFound)],
    ['cmd_subdoc_lookup', answered(['lookup_in'])],
    ['cmd_subdoc_mutation', answered(['mutate_in'])],
  ];
}

function bucketStats({ backend }: Service): Stat[] {
  const copies = backend.copies().map(([labels, { bucket, store }]) => ({
    isActive: labels.copy !== 'replica',
    vbuckets: store.vbuckets.length,
    stats: bucket.stats(),
  }));
  const active = copies.filter(({ isActive }) => isActive);
  const replicas = copies.filter(({ isActive }) => !isActive);
  const documentsIn = (some: typeof copies): number =>
    sum(some.map(({ stats }) => stats.documents));
  return [
    ['curr_items', documentsIn(active)],
    ['vb_replica_curr_items', documentsIn(replicas)],
    ['curr_items_tot', documentsIn(copies)],
    ['vb_active_num', sum(active.map(({ vbuckets }) => vbuckets))],
    ['vb_replica_num', sum(replicas.map(({ vbuckets }) => vbuckets))],
    [
      'mem_used',
      sum(copies.map(({ stats }) => stats.cache.usedBytes + stats.keyTables.memoryBytes)),
    ],
    ['ep_db_data_size', sum(copies.map(({ stats }) => stats.liveBytes))],
    ['ep_db_file_size', sum(copies.map(({ stats }) => stats.diskBytes))],
    ['ep_queue_size', sum(copies.map(({ stats }) => stats.persistence.unsyncedRecords))],
  ];
}

function vbucketStates({ backend: { map } }: Service): Stat[] {
  return map.vbuckets.flatMap((places, id): Stat[] => {
    const place = map.self === -1 ? -1 : places.indexOf(map.self);
    return place === -1 ? [] : [[`vb_${id}`, place === 0 ? 'active' : 'replica']];
  });
}

function sum(amounts: readonly number[]): number {
  return amounts.reduce((total, amount) => total + amount, 0);
}
