// Policies in words. Their values have Pulsar's JSON and units.

import { byteRate, bytes, count, duration, plural } from "./format.js";

/** @typedef {(value: any) => string} Format */

/** @type {Format} */
const limit = (n) => (n > 0 ? count(n) : "no limit");
/** @type {Format} */
const onOff = (on) => (on ? "on" : "off");
/** @param {number} seconds @returns {Format} */
const period = (seconds) => (n) => (n > 0 ? duration(n * seconds) : "never");
/** @param {string} name */
const words = (name) => name.toLowerCase().replaceAll("_", " ");
/** @param {(string | false)[]} bounds */
const bounded = (...bounds) => bounds.filter(Boolean).join(", ") || "no limit";

/** @param {number} messages @param {number} size @param {number} seconds */
const pace = (messages, size, seconds) => bounded(messages > 0 && `${plural(messages, "message")} in ${duration(seconds)}`, size > 0 && byteRate(size / seconds));
/** @type {Format} */
const dispatch = (v) => pace(v?.dispatchThrottlingRateInMsg, v?.dispatchThrottlingRateInByte, v?.ratePeriodInSecond || 1) + (v?.relativeToPublishRate ? " above the publish rate" : "");

/** @type {Format} */
function retention(v) {
  const { retentionTimeInMinutes: minutes = 0, retentionSizeInMB: size = 0 } = v ?? {};
  return minutes === 0 && size === 0 ? "until acknowledged" : bounded(minutes > 0 && duration(minutes * 60), size > 0 && bytes(size * 2 ** 20));
}

/** The policies that are always shown, by group. @type {Record<string, Record<string, [string, Format]>>} */
export const groups = {
  Keeping: {
    retention: ["Retention", retention],
    ttl: ["Messages expire", period(1)],
    size_quota: ["Backlog size", (v) => (v?.limitSize > 0 ? `${bytes(v.limitSize)}, then ${words(v.policy)}` : "no limit")],
    age_quota: ["Backlog age", (v) => (v?.limitTime > 0 ? `${duration(v.limitTime)}, then ${words(v.policy)}` : "no limit")],
    subscription_expiry: ["Idle subscriptions expire", period(60)],
    inactive: ["Inactive topics go", (v) => (v?.deleteWhileInactive ? `after ${duration(v.maxInactiveDurationSeconds)}` : "never")],
    compaction_threshold: ["Compaction", (n) => (n > 0 ? `every ${bytes(n)}` : "on request")],
    drop_uncopied: ["May drop uncopied entries", onOff],
    cold_to: ["Cold segments go to", (to) => to || "nowhere"],
    cold_after: ["Cold after", (n) => (n !== null && n >= 0 ? duration(n) : "never")],
    hot_size: ["Kept hot", (n) => (n !== null && n >= 0 ? bytes(n) : "no limit")],
  },
  Limits: {
    publish_rate: ["Publish rate", (v) => pace(v?.publishThrottlingRateInMsg, v?.publishThrottlingRateInByte, 1)],
    dispatch_rate: ["Dispatch rate", dispatch],
    subscription_dispatch_rate: ["Rate per subscription", dispatch],
    replicator_dispatch_rate: ["Rate per link", dispatch],
    max_topics: ["Topics", limit],
    max_producers: ["Producers per topic", limit],
    max_consumers: ["Consumers per topic", limit],
    max_subscriptions: ["Subscriptions per topic", limit],
    max_consumers_per_subscription: ["Consumers per subscription", limit],
    max_unacked_per_consumer: ["Unacked per consumer", limit],
    max_unacked_per_subscription: ["Unacked per subscription", limit],
  },
  Clients: {
    deduplication: ["Deduplication", onOff],
    encryption_required: ["Encryption required", onOff],
    delayed_delivery: ["Delayed delivery", (v) => onOff(v?.active) + (v?.maxDeliveryDelayInMillis > 0 ? `, up to ${duration(v.maxDeliveryDelayInMillis / 1000)}` : "")],
    auto_create_topics: ["Create topics on use", (v) => onOff(v?.allowAutoTopicCreation) + (v?.topicType === "partitioned" ? `, with ${plural(v.defaultNumPartitions, "partition")}` : "")],
    auto_create_subscriptions: ["Create subscriptions on use", (v) => onOff(v?.allowAutoSubscriptionCreation)],
    subscription_types: ["Subscription types", (types) => types?.join(", ") || "all"],
    schema_compatibility: ["Schema compatibility", words],
    schema_validation: ["Schema required", onOff],
    schema_auto_update: ["Clients may add schemas", onOff],
  },
};

/** Any other policy. Offload policies may hold credentials, which are not for a screen. @param {string} name @param {unknown} value @returns {[string, string]} */
export const plainly = (name, value) => [words(name), JSON.stringify(value, (key, v) => (/secret|credential/i.test(key) || v === null ? undefined : v))];
