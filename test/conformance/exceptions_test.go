//go:build conformance && linux

package conformance

import "time"

// exceptions are the tests that may fail, as MODE/CLASS/NAME, each with its reason.
var exceptions = map[string]string{}

// shortRoundTrip is the distance between regions for the tests in nearby.
const shortRoundTrip = 2 * time.Millisecond

// nearby are the tests that cannot run at the demo's distances, where a publish from
// the west takes 90 ms. They still go through a shadow, and must pass.
var nearby = map[string]string{
	"TestNegativeAckPrecisionBitCnt":                        "needs two publishes within one window of 256 ms, and a redelivery within 150 ms",
	"TestWaitForExclusiveProducer":                          "allows 200 ms to create a topic and its producer",
	"TestBatchMessageFlushing":                              "allows 100 ms for a publish",
	"TestWithDeadLetterTopicDeadLetterTopicProducerName":    "subscribes at the latest message while a dead letter is on its way, and must be first",
	"TestWithoutDeadLetterTopicDeadLetterTopicProducerName": "the same",
	"TestConsumerSeek":                                      "waits for 1,100 publishes in turn, which would take 100 s",
	"TestConsumerSeekByTime":                                "the same",
	"TestConsumerSeekByTimeOnPartitionedTopic":              "the same",
	"TestConsumerMultiCompressions":                         "the same, for each compression",
}

// stopwatchTries is how often a test in stopwatch may be tried.
const stopwatchTries = 15

// stopwatch are the tests that fail if the machine pauses for a moment. They run
// alone, after the others, and one pass counts.
var stopwatch = map[string]string{
	"TestNegativeAckPrecisionBitCnt":                        "needs two calls of Receive to return within 1 ms",
	"TestBatchMessageFlushing":                              "allows 100 ms for a publish",
	"TestWithDeadLetterTopicDeadLetterTopicProducerName":    "must subscribe before the client's own timer sends a dead letter",
	"TestWithoutDeadLetterTopicDeadLetterTopicProducerName": "the same",
	"TestWaitForExclusiveProducer":                          "allows 200 ms to create a topic and its producer",
}
