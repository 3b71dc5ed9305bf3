/** The nodes and the bucket, in the shapes that Couchbase's REST API gives them. */
import { createRequire } from 'node:module';
import type { Service } from '../service.js';
import { BUCKET_CAPABILITIES, CLIENTS_HOST, hostAndPort, replicasIn } from '../topology.js';

const { version } = createRequire(import.meta.url)('settledb/package.json') as { version: string };

/** By DurabilityLevel. */
const LEVEL_NAMES: readonly string[] = [
  'none',
  'majority',
  'majorityAndPersistActive',
  'persistToMajority',
];

export function describeNodes({ topology: { map } }: Service, ownHost: string): object[] {
  return map.nodes.map(({ host, port, adminPort }, place) => {
    const hostname = hostAndPort(host === CLIENTS_HOST ? ownHost : host, adminPort);
    return {
      hostname,
      configuredHostname: hostname,
      thisNode: place === map.self,
      services: ['kv'],
      ports: { direct: port },
      status: 'healthy',
      clusterMembership: 'active',
      version: `${version}-settledb`,
    };
  });
}

export function describeBucket(service: Service, ownHost: string): object {
  const { bucketName, enableFlush } = service.settings;
  const { settings, place } = service.store.state;
  const { documents, diskBytes, cache } = service.bucket.stats();
  const path = `/pools/default/buckets/${encodeURIComponent(bucketName)}`;
  return {
    name: bucketName,
    uuid: place.storeId,
    bucketType: 'membase',
    evictionPolicy: 'valueOnly',
    conflictResolutionType: 'seqno',
    quota: { rawRAM: cache.capacityBytes },
    replicaNumber: replicasIn(service.topology.map),
    numVBuckets: settings.vbuckets,
    maxTTL: settings.maxExpiry,
    durabilityMinLevel: LEVEL_NAMES[settings.durabilityLevel],
    bucketCapabilities: BUCKET_CAPABILITIES,
    controllers: enableFlush ? { flush: `${path}/controller/doFlush` } : {},
    basicStats: { itemCount: documents, diskUsed: diskBytes },
    nodes: describeNodes(service, ownHost),
  };
}
