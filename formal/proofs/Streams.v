(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* One direction of one flow: part k carries exactly message k + 1, whatever the network does. *)
From Coq Require Export Lia ZifyBool.
From Pacer.model Require Export Applications.

Definition extends (h h' : history) := forall s f, incl (h s f) (h' s f).

Definition finished o := begun o - N.min (left (src o)) 1.
Definition queued o := begun o + if next o then 1 else 0.

Lemma fill_below payload slots filled goal :
  1 < slots -> 2 <= goal -> filled <= goal <= reach payload slots filled ->
  fill payload filled goal <= goal <= reach payload (slots - 1) (fill payload filled goal).
Proof.
  intros H. replace slots with (slots - 1 + 1) at 1 by lia. generalize (slots - 1). clear. intro n.
  unfold fill, reach, connected.
  destruct (N.leb_spec goal (N.max filled 2 + 2 * payload * 1 + 1)); lia.
Qed.

Lemma fill_last payload filled goal :
  2 <= goal -> filled <= goal <= reach payload 1 filled -> fill payload filled goal = goal.
Proof. unfold fill, connected. intros. rewrite (proj2 (N.leb_le _ _)); lia. Qed.

Lemma fill_padded payload filled goal :
  2 <= goal -> filled <= goal -> fill payload filled goal < connected filled + 2 * payload ->
  fill payload filled goal = goal.
Proof. unfold fill, connected. destruct (_ <=? _); lia. Qed.

Section Streams.
  Context {c : schedule} {P : plan} {upto : sizes} {T : tenants}.
  Hypothesis Fit : messages_fit c P upto.

  Lemma upto_le s f a b : a <= b -> upto s f a <= upto s f b.
  Proof.
    intro H. replace b with (a + (b - a)) by lia. induction (b - a) as [|d IH] using N.peano_ind.
    - now rewrite N.add_0_r.
    - rewrite IH, N.add_succ_r, <- N.add_1_r. apply Fit.
  Qed.

  Definition kind_of s f p :=
    if p <? exchanges P f then (if serves s then Reply else Request) else Close.

  (* From now on, whenever it is t or later, k messages are in the ring. *)
  Definition in_ring s f now h k t :=
    forall now' h', now <= now' -> t <= now' -> extends h h' -> upto s f k <= written T s f now' h'.

  Lemma in_ring_later s f now h k t now' h' t' :
    in_ring s f now h k t -> now <= now' -> t <= N.max t' now' -> extends h h' ->
    in_ring s f now' h' k t'.
  Proof. intros H ? ? E ? ? ? ? E'. apply H; try lia. intros ? ? ? ?. now apply E', E. Qed.

  Lemma extends_refl h : extends h h.
  Proof. intros ? ?. apply incl_refl. Qed.

  Definition carries s f now h k p :=
    p_kind p = kind_of s f k /\ 0 < p_cells p /\ 0 < exchanges P f /\
    upto s f (k + 1) <= reach (payload c) (p_cells p) (upto s f k) /\
    in_ring s f now h (k + 1) (p_start p).

  (* From now on, the server indicates the class that the part was sized for. *)
  Definition steady f now h p := forall k id, p_class p = Some (k, id) ->
    forall now' h', now <= now' -> extends h h' -> indicated T f k now' h' = id.

  Lemma steady_later f now h p now' h' :
    steady f now h p -> now <= now' -> extends h h' -> steady f now' h' p.
  Proof. intros H ? E ? ? ? ? ? ? E'. apply H; auto; [lia|]. intros ? ? ? ?. now apply E', E. Qed.

  Definition plain s f p h := h_kind h = kind_of s f p /\ h_more h = false.

  Record sending s f now h (o : sender) (x : outgoing) : Prop := {
    when_queued : forall p, next o = Some p -> left (src o) = 0 /\ carries s f now h (begun o) p;
    when_running : 0 < left (src o) ->
      0 < begun o /\ 2 <= upto s f (begun o) /\ p_kind (running o) = kind_of s f (begun o - 1) /\
      filled x <= upto s f (begun o) <= reach (payload c) (left (src o)) (filled x) /\
      in_ring s f now h (begun o) (due (src o));
    when_idle : left (src o) = 0 -> filled x = upto s f (begun o) /\ in_ring s f now h (begun o) 0;
    headers_sent : forall p i hd,
      sent o p i = Some hd -> plain s f p hd /\ (i = 1 -> p < finished o);
    frames_within : forall p i, frames x p i <= upto s f (p + 1);
    last_frames : forall p, p < finished o -> frames x p 1 = upto s f (p + 1);
    classes_hold : steady f now h (running o) /\ forall p, next o = Some p -> steady f now h p;
    when_sealed : sealed x <= begun o /\ (0 < begun o -> sealed x = begun o -> filled x = upto s f (begun o))
  }.

  (* What an application has been given, when k parts have been released. *)
  Definition has_had s f k (l : list (N * N)) :=
    latest l = upto s f k /\ (0 < k -> l <> []) /\ forall t m, In (t, m) l -> m <= upto s f k.

  (* Of the stream that s sends, when s has finished `parts` parts. *)
  Record receiving s f parts (r : receiver) (y : incoming) : Prop := {
    last_seen : forall p hd, seen r p 1 = Some hd ->
      plain s f p hd /\ p < parts /\ got y p = upto s f (p + 1);
    got_within : forall p, got y p <= upto s f (p + 1);
    counts : released r <= arrived r <= parts /\ arrived r <= exchanges P f /\
             (closing r = true -> arrived r = exchanges P f /\ exchanges P f < parts);
    held_is : held y = upto s f (arrived r);
    given_is : has_had s f (released r) (given y)
  }.

  Lemma sending_later s f now h o x now' h' :
    sending s f now h o x -> now <= now' -> extends h h' -> sending s f now' h' o x.
  Proof.
    intros [Q R I S W L [C1 C2] Se] Hn E.
    assert (K : forall k t, in_ring s f now h k t -> in_ring s f now' h' k t).
    { intros. eapply in_ring_later; eauto. lia. }
    constructor; auto.
    - intros p Hp. destruct (Q p Hp) as (? & ? & ? & ? & ? & ?). unfold carries. auto 7.
    - intro Hl. destruct (R Hl) as (? & ? & ? & ? & ?). auto 6.
    - intro Hl. destruct (I Hl). auto.
    - eauto using steady_later.
  Qed.

  Lemma receiving_later s f parts parts' r y :
    receiving s f parts r y -> parts <= parts' -> receiving s f parts' r y.
  Proof.
    intros [S G C H V] Le. constructor; auto; [|lia].
    intros p hd E. destruct (S p hd E) as (? & ? & ?). split; [assumption|lia].
  Qed.

  Lemma sending_queue s f now h o x p :
    sending s f now h o x -> left (src o) = 0 -> carries s f now h (begun o) p ->
    steady f now h p -> sending s f now h (queue p o) x.
  Proof.
    intros [? ? ? ? ? ? []] ? ? ?. constructor; auto; [|split; [assumption|]]; now intros ? [= <-].
  Qed.

  Lemma sending_close s f now h o x :
    sending s f now h o x -> left (src o) = 0 -> begun o = exchanges P f -> 0 < begun o ->
    sending s f now h (queue (closing_part now) o) x.
  Proof.
    intros S Hl Hb ?. apply sending_queue; auto; [|discriminate].
    destruct (when_idle _ _ _ _ _ _ S Hl) as [_ W].
    unfold carries, kind_of, in_ring. rewrite (then_stops _ _ _ Fit), <- Hb, N.ltb_irrefl by lia.
    unfold reach, connected. cbn [closing_part p_kind p_cells p_start].
    repeat split; try lia. intros. apply W; auto. lia.
  Qed.

  Lemma sending_begin s f now h o x p :
    sending s f now h o x -> next o = Some p ->
    sending s f now h (begin p o) x /\ finished (begin p o) = finished o.
  Proof.
    intros [Q R I S W L [_ Cl] Se] Hp. destruct (Q p Hp) as (Hl & K & C & N & F & In), (I Hl) as [Fi _].
    assert (E : finished (begin p o) = finished o) by (unfold finished; cbn; lia).
    split; [|exact E]. constructor; rewrite ?E; auto; cbn; try discriminate;
      [|lia|split; [now apply Cl|discriminate]|lia].
    intros _. rewrite N.add_sub, Fi. repeat split; auto; try lia; [|apply Fit].
    rewrite (connects _ _ _ Fit s f N). apply upto_le. lia.
  Qed.

  Lemma sending_slot s f now h o x cells floor b :
    sending s f now h o x -> is_due (src o) now = true ->
    written T s f now h <= upto s f (begun o) ->
    let hd := Build_header f (begun o - 1) (left (src o)) cells (p_kind (running o)) false in
    sending s f now h (after_slot floor hd o)
      (fill_slot (payload c) (written T s f now h) (misclassed T f now h (p_class (running o))) b
         (begun o - 1) (left (src o)) x).
  Proof.
    intros [Q R I S W L Cl Se] Due Le. unfold is_due in Due.
    destruct R as (B & Two & K & F & In); [lia|].
    replace (misclassed _ _ _ _ _) with false.
    2: { unfold misclassed. destruct (p_class _) as [[k id]|] eqn:E; [|reflexivity].
         rewrite (proj1 Cl k id E) by (apply N.le_refl || apply extends_refl). lia. }
    replace (written T s f now h) with (upto s f (begun o))
      by (apply N.le_antisymm; [apply In; [lia|lia|apply extends_refl]|exact Le]).
    pose proof (fill_below (payload c) (left (src o)) (filled x) (upto s f (begun o))) as Below.
    assert (Last : left (src o) = 1 -> fill (payload c) (filled x) (upto s f (begun o)) =
                                       upto s f (begun o)).
    { intro E. rewrite E in F. now apply fill_last. }
    assert (Back : begun o - 1 + 1 = begun o) by lia.
    unfold fill_slot. replace (_ && more_bytes _ _) with false by (unfold more_bytes, connected; lia).
    pose proof (fill_padded (payload c) (filled x) (upto s f (begun o))) as Padded.
    constructor; unfold finished in *; cbn -[N.mul]; unfold put2.
    - intros p Hp. apply Q in Hp. lia.
    - intro. repeat split; auto; try (apply Below; auto; lia).
      eapply in_ring_later; eauto using extends_refl; lia.
    - intro. split; [apply Last; lia|]. eapply in_ring_later; eauto using extends_refl; lia.
    - intros p i hd. destruct (_ && _) eqn:E in |- *.
      + intros [= <-]. replace p with (begun o - 1) by lia. repeat split; auto. lia.
      + intro H. apply S in H as []. split; [assumption|lia].
    - intros p i. destruct (_ && _) eqn:E in |- *; [|apply W].
      replace (p + 1) with (begun o) by lia. lia.
    - intros p Hp. destruct (_ && _) eqn:E in |- *; [|apply L; lia].
      replace (p + 1) with (begun o) by lia. lia.
    - exact Cl.
    - pose proof (fill_last (payload c) (filled x) (upto s f (begun o))) as Full.
      unfold reach, connected in *. destruct (_ || _) eqn:E in |- *; lia.
  Qed.

  Lemma receiving_take s f now h o x r y p i hd :
    sending s f now h o x -> receiving s f (finished o) r y -> sent o p i = Some hd ->
    receiving s f (finished o)
      (Build_receiver (put2 (seen r) p i (Some hd)) (arrived r) (released r) (closing r))
      (take p (frames x p i) y).
  Proof.
    intros [_ _ _ S W L _ _] [Se G C H V] E. apply S in E as [Pl La].
    constructor; auto; cbn; unfold put2, put; intro p'; specialize (W p i); pose proof (G p);
      destruct (N.eqb_spec p' p) as [->|]; cbn [andb]; auto; [|lia].
    intro hd'. destruct (N.eqb_spec 1 i) as [<-|].
    - intros [= <-]. rewrite L by auto. split; [assumption|lia].
    - intro E. apply Se in E as (? & ? & ?). split; [assumption|lia].
  Qed.

  Lemma whole_is_last s f parts r y hd :
    receiving s f parts r y -> whole r = Some hd ->
    plain s f (arrived r) hd /\ arrived r < parts /\ got y (arrived r) = upto s f (arrived r + 1).
  Proof.
    intros R. unfold whole. destruct (seen r (arrived r) 1) eqn:E; [|discriminate].
    destruct (forallb _ _); intros [= <-]. now apply R.
  Qed.

  Lemma receiving_hold s f parts r y hd :
    receiving s f parts r y -> whole r = Some hd -> arrived r < exchanges P f ->
    receiving s f parts (Build_receiver (seen r) (arrived r + 1) (released r) false)
      (hold (arrived r) y).
  Proof.
    intros R Wh ?. destruct (whole_is_last _ _ _ _ _ _ R Wh) as (_ & ? & ?), R.
    pose proof (only_grows _ _ _ Fit s f (arrived r)). constructor; auto; cbn; lia.
  Qed.

  Lemma receiving_close s f parts r y :
    receiving s f parts r y -> exchanges P f <= arrived r < parts ->
    receiving s f parts (Build_receiver (seen r) (arrived r) (released r) true) y.
  Proof. intros [] ?. constructor; auto; cbn; lia. Qed.

  Lemma receiving_hand s f parts r y now :
    receiving s f parts r y ->
    receiving s f parts (Build_receiver (seen r) (arrived r) (arrived r) (closing r)) (hand now y).
  Proof.
    intros [Se G C H (_ & _ & V)]. constructor; auto; cbn; [lia|]. repeat split; [exact H|easy|].
    intros t m [[= _ <-]|In]; [lia|]. rewrite (V t m In). apply upto_le. lia.
  Qed.
End Streams.

Arguments sending : clear implicits.
Arguments receiving : clear implicits.
Arguments in_ring : clear implicits.
Arguments has_had : clear implicits.
Arguments steady : clear implicits.
Arguments carries : clear implicits.
