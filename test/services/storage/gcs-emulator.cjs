// Google's storage emulator, taken out of the Firebase command line, behind a front for what it lacks:
// signing in, buckets that must exist, and the condition that a new object's name is free.
const path = require('node:path');
const express = require('express');

const [lib, port, bucket, subjectToken] = process.argv.slice(2);
const ACCESS_TOKEN = 'gcs-access-token';

// These would load the rest of the command line, its telemetry included.
const silent = { log() {}, logLabeled() {}, debug() {}, warn() {} };
const standIns = {
  'emulator/emulatorLogger': { EmulatorLogger: { forEmulator: () => silent } },
  'emulator/registry': { EmulatorRegistry: { url: () => new URL(`http://127.0.0.1:${port}`) } },
  'emulator/adminSdkConfig': {},
  logger: { logger: silent },
  track: {},
};
for (const [name, exports] of Object.entries(standIns))
  require.cache[require.resolve(path.join(lib, name))] = { exports, loaded: true };

const part = (name) => require(path.join(lib, 'emulator/storage', name));
const persistence = new (part('persistence').Persistence)(path.join(process.cwd(), 'blobs'));
const allowAll = { validate: () => true };
const layer = new (part('files').StorageLayer)('millrace', new Map(), new Map(), allowAll, allowAll, persistence, {
  dispatch() {},
});
const api = part('apis/gcloud').createCloudEndpoints({
  adminStorageLayer: layer,
  uploadService: new (part('upload').UploadService)(persistence),
});

const refuse = (response, code, message) => response.status(code).json({ error: { code, message } });
const app = express();

app.post('/token', express.urlencoded({ extended: false }), (request, response) => {
  if (request.body.subject_token === subjectToken)
    response.json({ access_token: ACCESS_TOKEN, token_type: 'Bearer', expires_in: 3600 });
  else response.status(400).json({ error: 'invalid_grant', error_description: 'The subject token is not valid.' });
});

app.use(express.raw({ type: 'multipart/related', limit: '130mb' }), (request, response, next) => {
  const [, name] = /\/b\/([^/]+)/.exec(request.path) ?? [];
  const isSignedIn = request.headers.authorization === `Bearer ${ACCESS_TOKEN}`;
  if (name === `${bucket}-private` ? !isSignedIn : request.headers.authorization && !isSignedIn)
    return refuse(response, 401, 'Invalid Credentials');
  if (name !== bucket && name !== `${bucket}-private`)
    return refuse(response, 404, 'The specified bucket does not exist.');
  // The body is here by now, and the emulator stores it before it turns to another request.
  if (request.query.ifGenerationMatch === '0' && layer.getMetadata(name, request.query.name))
    return refuse(response, 412, 'Precondition Failed');
  // The emulator copies only at this older path.
  if (request.path.includes('/rewriteTo/')) request.url = request.url.replace('/storage/v1', '');
  next();
});

app.use(api).listen(Number(port), '127.0.0.1');
