//! Compressed JSON, for values that stay in memory for long and are seldom read. The format is never stored, so it may
//! change.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde::{Serialize, de::DeserializeOwned};

use super::metadata::Metadata;

/// The compression dictionary. Most values are too short to repeat themselves, but they contain these phrases from a
/// workload, its `fieldsV1`, a Work's status and the outcome for one object. An outdated phrase only costs memory.
const PHRASES: &str = concat!(
    r#"{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"annotations":{"deployment.kubernetes.io/revision":"1","#,
    r#""fleetcast.io/hash":"","fleetcast.io/owner":"fleetcast/","fleetcast.io/seal":""},"creationTimestamp":"20Z","#,
    r#""generation":1,"labels":{"app":"","resourceVersion":""},"spec":{"replicas":1,"selector":{"matchLabels":{"#,
    r#""template":{"metadata":{"labels":{"spec":{"containers":[{"name":"","image":"","ports":[{"containerPort":80,"#,
    r#""protocol":"TCP"}],"env":[{"name":"","value":""}],"resources":{"limits":{"memory":"Mi"},"requests":{"cpu":"#,
    r#""readinessProbe":{"httpGet":{"path":"/","port":80,"scheme":"HTTP"},"timeoutSeconds":1,"periodSeconds":10,"#,
    r#""successThreshold":1,"failureThreshold":3},"terminationMessagePath":"/dev/termination-log","#,
    r#""terminationMessagePolicy":"File","imagePullPolicy":"IfNotPresent"}],"restartPolicy":"Always","#,
    r#""terminationGracePeriodSeconds":30,"dnsPolicy":"ClusterFirst","securityContext":{},"#,
    r#""schedulerName":"default-scheduler"}},"strategy":{"type":"RollingUpdate","rollingUpdate":{"#,
    r#""maxUnavailable":"25%","maxSurge":"25%"}},"revisionHistoryLimit":10,"progressDeadlineSeconds":600},"status":{"#,
    r#"{"apiVersion":"v1","data":{"kind":"ConfigMap","kind":"Service","kind":"Secret","valuesVersion":"{"f:data":{"f:"#,
    r#"{"f:metadata":{"f:annotations":{"f:fleetcast.io/hash":{},"f:fleetcast.io/owner":{},"f:fleetcast.io/seal":{}},"#,
    r#""f:labels":{"f:app":{},"f:app.kubernetes.io/name":{}}},"f:spec":{"f:replicas":{},"f:selector":{},"#,
    r#""f:template":{"f:metadata":{"f:labels":{"f:spec":{"f:containers":{"k:{\"name\":\"\"}":{".":{},"f:args":{},"#,
    r#""f:env":{"k:{\"name\":\"\"}":{".":{},"f:name":{},"f:value":{}}},"f:image":{},"f:name":{},"#,
    r#""f:ports":{"k:{\"containerPort\":80,\"protocol\":\"TCP\"}":{".":{},"f:containerPort":{},"f:name":{}}},"#,
    r#""f:readinessProbe":{"f:httpGet":{"f:path":{},"f:port":{}}},"#,
    r#""f:resources":{"f:limits":{"f:memory":{}},"f:requests":{"f:cpu":{},"f:memory":{}}},"#,
    r#""f:volumeMounts":{"k:{\"mountPath\":\""f:serviceAccountName":{},"f:volumes":{"#,
    r#"{"conditions":[{"lastTransitionTime":"20Z","message":"all manifests are applied","observedGeneration":1,"#,
    r#""reason":"Applied","status":"True","type":"Applied"},{"lastTransitionTime":"20Z","#,
    r#""message":"all objects are ready","reason":"Progressing","status":"False","type":"Ready"},"#,
    r#""message":"the Work is not suspended","reason":"Running","status":"False","type":"Suspended"}],"#,
    r#""manifests":[{"apiVersion":"apps/v1","applied":true,"health":"Ready","kind":"Deployment","message":"#,
    r#""name":"","namespace":"","status":{"availableReplicas":1,"readyReplicas":1,"updatedReplicas":1},"uid":""}],"#,
    r#""observedGeneration":1,"summary":{"applied":1,"drifted":0,"failed":0,"ready":1,"total":1}}"#,
    r#"{"entry":{"apiVersion":""#,
);

/// Shorter text is kept as it is, such as the status of a new Work. Setting up the dictionary costs the same for any text.
const MIN_COMPRESSED_BYTES: usize = 32;
/// Compressed text begins with its size, in these four bytes. Zero stands for text that is not compressed.
const UNCOMPRESSED: [u8; 4] = [0; 4];

#[derive(Clone, Debug)]
pub(crate) struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(json: &str) -> Self {
        Self::with_dictionary(json, PHRASES)
    }

    fn with_dictionary(json: &str, dictionary: &str) -> Self {
        if json.len() < MIN_COMPRESSED_BYTES {
            return Self([&UNCOMPRESSED, json.as_bytes()].concat().into());
        }
        // Copy into an allocation of the exact size. Shrinking in place would leave a gap in the heap after each value.
        Self(compress_prepend_size_with_dict(json.as_bytes(), dictionary.as_bytes()).as_slice().into())
    }

    pub fn of(value: &impl Serialize) -> Option<Self> {
        serde_json::to_string(value).ok().map(|json| Self::new(&json))
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn unpack(&self, dictionary: &str) -> String {
        let bytes = match self.0.strip_prefix(&UNCOMPRESSED) {
            Some(text) => text.to_vec(),
            None => decompress_size_prepended_with_dict(&self.0, dictionary.as_bytes())
                .expect("what we compressed to decompress"),
        };
        String::from_utf8(bytes).expect("what we compressed to be text")
    }

    pub fn text(&self) -> String {
        self.unpack(PHRASES)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.text())
    }
}

/// A whole object. Its metadata is kept anyway, so the UID, the labels and the annotations take no room a second time.
pub(crate) struct PackedObject {
    packed: Packed,
    metadata: Metadata,
}

impl PackedObject {
    pub fn new(json: &str, metadata: Metadata) -> Self {
        Self { packed: Packed::with_dictionary(json, &dictionary_with(&metadata)), metadata }
    }

    pub fn size(&self) -> usize {
        self.packed.size()
    }

    pub fn text(&self) -> String {
        self.packed.unpack(&dictionary_with(&self.metadata))
    }
}

fn dictionary_with(metadata: &Metadata) -> String {
    [PHRASES, metadata.prefix(metadata.size())].concat()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_comes_back_as_it_was(
            parts in prop::collection::vec((".{0,20}", 0..=PHRASES.len(), 0..400usize), 0..8),
            // Enough repetitions to exceed LZ4's window of 64 KiB.
            times in prop_oneof![Just(1), 1..200usize],
        ) {
            let phrase = |from: usize, length: usize| &PHRASES[from..PHRASES.len().min(from + length)];
            let text: String = parts.iter().flat_map(|(own, from, length)| [own, phrase(*from, *length)]).collect();
            let text = text.repeat(times);
            prop_assert_eq!(Packed::new(&text).text(), text.as_str());
        }
    }
}
