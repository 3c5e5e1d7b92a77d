import { openStore } from '@millrace/storage';
import { expect, test } from 'vitest';
import { parseLocation } from './table-files.js';
import { credentialsFor, propertiesFor, planRenewal } from './vended.js';

test.each([
  [
    's3a://lake/a b/%20.parquet',
    's3://lake',
    'a b/%20.parquet',
    { 's3.access-key-id': 'id', 's3.secret-access-key': 'vended-key', 'client.region': 'eu-north-1' },
    { accessKeyId: 'id', secretAccessKey: 'vended-key', region: 'eu-north-1' },
  ],
  ['gs://lake/t/x', 'gs://lake', 't/x', { 'gcs.oauth2.token': 'vended-token' }, { accessToken: 'vended-token' }],
  [
    'abfss://lake@shop.dfs.example/t/x',
    'az://lake',
    't/x',
    { 'adls.sas-token.shop.dfs.example': 'sig=vended' },
    { accountName: 'shop', endpoint: 'https://shop.blob.example', sasToken: 'sig=vended' },
  ],
  ['file:/lake/t/x', '/', 'lake/t/x', {}, {}],
  ['file:///lake/t/x', '/', 'lake/t/x', {}, {}],
])('%s is found, with the keys that the catalog vends', (location, bucketUrl, name, properties, credentials) => {
  const place = parseLocation(location);
  expect([place.bucketUrl, place.name, credentialsFor(place, properties)]).toEqual([bucketUrl, name, credentials]);
  expect(() => openStore(bucketUrl, credentials)).not.toThrow();
});

test('another kind of location is refused', () => {
  expect(() => parseLocation('hdfs://cluster/t')).toThrow(
    'keeps files at hdfs://cluster/t, which Millrace cannot reach',
  );
});

test("the longest prefix wins, and the user's keys are never mixed with vended ones", () => {
  const keys = (id: string) => ({ 's3.access-key-id': id, 's3.secret-access-key': id, 's3.session-token': id });
  const grant = {
    config: keys('table'),
    'storage-credentials': ['s3://lake', 's3://lake/t', 's3://lake/other'].map((prefix) => ({
      prefix,
      config: keys(prefix),
    })),
  };
  const [place, properties] = [
    parseLocation('s3://lake/t/x'),
    propertiesFor('s3://lake/t/x', { 's3.region': 'far' }, grant),
  ];
  expect(credentialsFor(place, properties, { region: 'near' })).toMatchObject({
    region: 'near',
    sessionToken: 's3://lake/t',
  });
  expect(credentialsFor(place, properties, { accessKeyId: 'own', secretAccessKey: 'own' })).toEqual({
    region: 'far',
    accessKeyId: 'own',
    secretAccessKey: 'own',
  });
});

test('keys are renewed halfway through their life, and lasting ones never', () => {
  expect(planRenewal({ config: { 's3.session-token': 't', 's3.session-token-expires-at-ms': '3000' } }, 1000)).toBe(
    2000,
  );
  expect(planRenewal({ config: { 's3.access-key-id': 'id' } }, 1000)).toBe(Infinity);
});
